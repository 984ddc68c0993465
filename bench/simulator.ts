/** Times the manipulation task's pulls and pictures, watches its memory, and scores pixels that need no model. */
import { cpus } from "node:os";
import { parseArgs } from "node:util";
import { taskSettings } from "../dist/config/schema.js";
import type { Drawing } from "../dist/images/picture.js";
import type { ManipulationRow } from "../dist/tasks/manipulation/manipulation.js";
import { manipulation } from "../dist/tasks/manipulation/manipulation.js";
import { must } from "../dist/util/errors.js";
import { largest, mean, range } from "../dist/util/numbers.js";

const text = { type: "string" } as const;
const { values } = parseArgs({ options: { size: { ...text, default: "336" }, urdfs: text } });
const { size, urdfs } = values;
const settings = taskSettings.parse({ scenes: 2000, sceneSize: Number(size), urdfs });
const TARGET_MS = 500;
/** Fixed pixels are tried on a grid with this many points a side. */
const GRID = 28;

/** Each new simulator starts with no scene built. */
const newTask = () => manipulation({ ...settings, think: false, unsafeNoSandbox: false });
let task = newTask();
const rowsOf = (split: "train" | "test"): ManipulationRow[] =>
  must(task.generate)(split, 0).map((row) => must(task.read)(row, "."));
const draw = (row: ManipulationRow) => (must(task.images)(row)[0] as Drawing).draw();

async function scored(row: ManipulationRow, completion: string) {
  const sample = { row, completion, thought: "", answer: "", images: [], messages: [] };
  const accuracy = Number(await must(must(task.rewards).accuracy)(sample));
  return { ...sample, reward: accuracy, rewards: { accuracy } };
}

async function time<T>(name: string, cases: T[], work: (item: T) => unknown): Promise<void> {
  task = newTask();
  const times: number[] = [];
  for (const item of cases) {
    const start = performance.now();
    await work(item);
    times.push(performance.now() - start);
  }
  const median = must(times.toSorted((a, b) => a - b)[times.length >> 1]);
  console.log(`${name}: median ${median.toFixed(1)} ms, slowest ${largest(times).toFixed(1)} ms (target ${TARGET_MS})`);
  if (largest(times) > TARGET_MS) process.exitCode = 1;
}

console.log(`${cpus()[0]?.model}, Node ${process.version}, ${values.urdfs ?? "generated objects"}`);
const [train, test] = [rowsOf("train"), rowsOf("test")];

// Every pull is on a moving part, and none is remembered, so that all 16 are simulated.
const large = train.slice(0, 50).map((row) => ({ ...row, size: 336 }));
const groups: [ManipulationRow, string][] = [];
for (const row of large) groups.push([row, String(await must(task.demonstration)(row))]);
await time("16 pulls, building the scene included", groups, ([row, text]) =>
  Promise.all(range(16).map(() => scored(row, text))),
);
await time("A 336×336 picture, building the scene included", large, draw);

// Garbage comes and goes, so the lowest reading in each stretch shows what memory is really held.
const kept: number[] = [];
for (const [i, row] of train.entries()) {
  await draw(row);
  await must(task.demonstration)(row);
  const stretch = Math.floor(i / 400);
  kept[stretch] = Math.min(kept[stretch] ?? Infinity, Math.round(process.memoryUsage.rss() / 1e6));
}
const side = `${settings.sceneSize}×${settings.sceneSize}`;
console.log(
  `Least resident memory in each 400 of ${train.length} scenes at ${side}, drawn and pulled: ${kept.join(", ")} MB`,
);

const lines = range(GRID).map((i) => Math.floor((i * settings.sceneSize) / GRID));
const pixels = lines.flatMap((y) => lines.map((x) => ({ point: `[${x}, ${y}]`, successes: 0 })));
for (const row of test) {
  for (const pixel of pixels) pixel.successes += (await scored(row, `<answer>${pixel.point}</answer>`)).reward;
}
const counts = pixels.map(({ successes }) => successes);
const percent = (count: number | undefined): string => `${((100 * must(count)) / test.length).toFixed(1)}%`;
console.log(
  `Success on ${test.length} test scenes at ${side}, over ${pixels.length} fixed pixels: mean ${percent(mean(counts))}, ` +
    `the central one ${percent(counts[(GRID * (GRID + 1)) / 2])}, the best ${percent(largest(counts))}`,
);
