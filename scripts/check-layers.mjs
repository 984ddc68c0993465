/** Checks that each folder of src/ imports only from itself and from earlier layers, and that no imports form a cycle. */
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const ORDER = `util images config engine model data run scoring tasks rollout objective policy serve setup report export
  train commands index cli`.split(/\s+/);

/** @param {string} path relative to src/ @returns {number} */
const layerOf = (path) => ORDER.indexOf(path.split(/[/.]/)[0]);

/** @param {string} file @returns {string[]} the files that it imports, types included */
function importsOf(file) {
  const found = readFileSync(join("src", file), "utf8").matchAll(/\b(?:from|import)\s*\(?"(\.[^"]*)\.js"/g);
  return Array.from(found, ([, target]) => `${join(dirname(file), target)}.ts`);
}

const files = readdirSync("src", { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
const [faults, visited] = [[], new Set()];

/** @param {string} file @param {string[]} importers the chain of imports that led to it */
function visit(file, importers) {
  if (importers.includes(file))
    faults.push(`A cycle: ${[...importers.slice(importers.indexOf(file)), file].join(" > ")}`);
  if (visited.has(file)) return;
  visited.add(file);
  if (layerOf(file) < 0) faults.push(`src/${file} is in no layer; add its folder to scripts/check-layers.mjs`);
  for (const target of importsOf(file)) {
    if (layerOf(target) > layerOf(file)) faults.push(`src/${file} imports ${target}, which is in a later layer`);
    visit(target, [...importers, file]);
  }
}

for (const file of files) visit(file, []);
console.log(faults.join("\n") || `The imports of ${files.length} files follow the layer order, with no cycle.`);
process.exitCode = faults.length > 0 ? 1 : 0;
