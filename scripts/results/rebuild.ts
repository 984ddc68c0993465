/**
 * Rewrites the tables and plots of docs/results.md from results/. It trains nothing.
 *
 *     npx jiti scripts/results/rebuild.ts
 */
import { writeFileSync } from "node:fs";
import { resultFiles } from "./page.js";

for (const [path, content] of Object.entries(resultFiles())) writeFileSync(path, content);
