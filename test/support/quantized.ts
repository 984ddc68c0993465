import { readFileSync } from "node:fs";
import { edited, fixture } from "./files.js";

/** A whole model folder of one of the checkpoints that make_quantized.py writes. */
export function quantizedModel(kind, changes = {}) {
  const own = ["config.json", "model.safetensors"].map((name) => [
    name,
    readFileSync(fixture("quantized", kind, name)),
  ]);
  return edited(edited(fixture("qwen2", "model"), Object.fromEntries(own)), changes);
}
