/** Checks that each folder of src/ imports only from itself and from those listed before it, and that file names are unique. */
import { readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";

const ORDER = `util config tensor runtime distributed images nn models hub chat data tasks rollout objective run report
  prompts policy eval train study export commands index cli`.split(/\s+/);

/** @param {string} path relative to src/ @returns {number} */
const rank = (path) => ORDER.indexOf(path.split(/[/.]/)[0]);

const files = readdirSync("src", { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
const faults = files.flatMap((file) => {
  if (rank(file) < 0) return [`src/${file} is in no layer; add its folder to scripts/check-layers.mjs`];
  const namesake = files.find((other) => basename(other) === basename(file));
  if (namesake !== file) return [`src/${file} has the name of src/${namesake}`];
  const imports = readFileSync(join("src", file), "utf8").matchAll(/\b(?:from|import)\s*\(?"(\.[^"]*)"/g);
  return Array.from(imports, ([, target]) => join(dirname(file), target))
    .filter((target) => rank(target) < 0 || rank(target) > rank(file))
    .map((target) => `src/${file} imports ${target}, which is in a later layer`);
});
console.log(faults.join("\n") || `The imports of ${files.length} files follow the layer order.`);
process.exitCode = faults.length > 0 ? 1 : 0;
