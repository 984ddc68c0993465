/**
 * Prints a comparison's plot as SVG, with the named arms alone, so that a far-off arm does not flatten the others.
 *
 *     npx jiti scripts/study-plot.ts FOLDER ARM...
 */

import { readArms } from "../dist/report/comparison.js";
import { scoreCharts } from "../dist/report/comparison-page.js";
import { plot } from "../dist/report/plot.js";
import { readStudy } from "../dist/run/study.js";

const [folder, ...names] = process.argv.slice(2);
const study = folder && readStudy(folder);
if (!study || names.length === 0) throw new Error("Usage: study-plot.ts FOLDER ARM...");
const arms = readArms(folder, study).filter(({ name }) => names.includes(name));
if (arms.length < names.length) throw new Error(`The arms are ${study.arms.map(({ name }) => name).join(", ")}.`);
process.stdout.write(plot(scoreCharts(arms, study.metric)));
