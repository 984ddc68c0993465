import { UserError } from "../base/errors.js";
import type { JsonObject } from "../base/files.js";
import type { Architecture, Family } from "./architecture.js";
import { llama } from "./llama.js";
import { qwen2 } from "./qwen2.js";
import { qwen3 } from "./qwen3.js";

const FAMILIES = new Map<unknown, Family>(Object.entries({ llama, qwen2, qwen3 }));

export function architectureOf(config: JsonObject, place: string): Architecture {
  const family = FAMILIES.get(config.model_type);
  if (family) return family(config, place);
  const known = [...FAMILIES.keys()].join(", ");
  throw new UserError(`${place}: the architecture "${config.model_type}" is not supported. These are: ${known}.`);
}
