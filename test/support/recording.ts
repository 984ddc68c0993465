/** A Python reward that writes down its arguments, and rows whose values JavaScript cannot hold. */
import { dirname } from "node:path";
import { file, lines } from "./files.js";

const SOURCE = `
import hashlib, json, pathlib

def shown(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(shown, value)) + "]"
    if hasattr(value, "getpixel"):
        return f"<image {value.mode} {value.size} {hashlib.sha1(value.tobytes()).hexdigest()[:8]}>"
    return repr(value)

def record(trainer_state, log_extra, log_metric, **columns):
    with open(pathlib.Path(__file__).with_name("calls.jsonl"), "a") as calls:
        print(json.dumps({name: [shown(value) for value in values] for name, values in columns.items()}), file=calls)
    return [0.0] * len(columns["completions"])
`;

export function recorder() {
  const path = file("recording.py", SOURCE);
  return { path, rewardFuncs: [`${path}:record`], calls: () => lines(dirname(path), "calls.jsonl") };
}

const user = (content) => `[{"role": "user", "content": "${content}"}]`;
const JSON_ROWS = [
  `{"prompt": ${user("a")}, "answer": 4.0, "share": 1, "big": 9007199254740993, "tests": {"10": "a", "2": "b"}, "day": "2020-01-02", "list": [1, 2], "mixed": {"b": 1, "a": 2.0}}`,
  `{"prompt": ${user("b")}, "answer": 5.0, "share": 0.5, "big": 1, "tests": {"2": "c", "10": "d"}, "day": "2021-01-02 03:04:05", "list": [1.5], "mixed": {"c": 3}, "extra": 7, "gap": NaN}`,
];

export const jsonLinesFile = () => file("rows.jsonl", JSON_ROWS.join("\n"));
export const jsonFile = () => file("rows.json", `[\n${JSON_ROWS.join(",\n")}\n]`);
export const tableFile = () =>
  file("rows.csv", "prompt,id,answer,gap,flag,big,text\na,007,4,1,True,9007199254740993,1\nb,-2,1e3,NA,false,1,x\n");
