/** The tests run in a Node process of their own, since Vitest has its own loader of modules. */
import { spawnSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { expect, it } from "vitest";
import { file } from "../support/files.js";

it("loads a task afresh once it, or a file that it imports, has been edited", () => {
  const program = `import { mkdirSync, writeFileSync } from "node:fs";
    import { score } from "${pathToFileURL("dist/index.js")}";
    const helpers = { ts: "export default N", mjs: "export default N", cjs: "module.exports = N" };
    const seen = {};
    for (const kind of ["ts", "mjs"]) for (const [ending, text] of Object.entries(helpers)) {
      const folder = import.meta.dirname + "/" + kind + "-" + ending;
      mkdirSync(folder);
      const task = folder + "/task." + kind;
      const writeHelper = (n) => writeFileSync(folder + "/helper." + ending, text.replace("N", "{ n: " + n + " }"));
      // The weight is read in this thread, and the reward runs in a worker.
      const writeTask = (n) => writeFileSync(task, \`import helper from "./helper.\${ending}";
        export default { prompt: () => "a", rewards: { a: () => 1 }, weights: { a: \${n} + helper.n } };\`);
      const total = async () => (await score({ task, data: [{}], predictions: [{ row: 0, completion: "a" }] })).metrics.reward;
      const totals = (seen[kind + " imports " + ending] = []);
      writeHelper(1);
      for (const edit of [() => writeTask(10), () => writeTask(20), () => writeHelper(2)]) {
        edit();
        totals.push(await total());
      }
    }
    console.log(JSON.stringify(seen));`;
  const { stdout, stderr } = spawnSync(process.execPath, [file("program.mjs", program)], { encoding: "utf8" });
  expect(stderr).toBe("");
  expect(Object.values(JSON.parse(stdout))).toEqual(Array(6).fill([11, 21, 22]));
});
