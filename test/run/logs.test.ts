import { existsSync, readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { rewindLog } from "../../src/run/logs.js";
import { file } from "../support/files.js";

const [one, two, three] = [1, 2, 3].map((step) => `{"step":${step}}`);

it.each([
  ["later steps", `${one}\n${two}\n${three}\n`, `${one}\n${two}\n`, `${three}\n`],
  ["a cut line", `${one}\n{"ste`, `${one}\n`, '{"ste\n'],
  ["a garbled line", `{"stXp":1}\n${two}\n`, `${two}\n`, '{"stXp":1}\n'],
  ["no last line end", `${one}\n${two}`, `${one}\n${two}\n`, ""],
  ["an editor's line ends", `${one}\r${two}\r\n`, `${one}\r\n${two}\r\n`, ""],
])("rewinds a log with %s to step 2", (_, text, kept, setAside) => {
  const path = file("metrics.jsonl", text);
  rewindLog(path, "metrics", 2);
  const read = (name) => (existsSync(name) ? readFileSync(name, "utf8") : "");
  expect([read(path), read(`${path}.set-aside`)]).toEqual([kept, setAside]);
});
