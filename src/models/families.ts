import { UserError } from "../util/errors.js";
import type { JsonObject } from "../util/files.js";
import type { Family } from "./architecture.js";
import { idefics3 } from "./idefics3.js";
import { llama } from "./llama.js";
import { qwen2 } from "./qwen2.js";
import { qwen2_5_vl } from "./qwen2_5_vl.js";
import { qwen3 } from "./qwen3.js";

const FAMILIES = new Map<unknown, Family>(Object.entries({ llama, qwen2, qwen3, qwen2_5_vl, idefics3 }));

export function familyOf(config: JsonObject, place: string): Family {
  const family = FAMILIES.get(config.model_type);
  if (family) return family;
  const known = [...FAMILIES.keys()].join(", ");
  throw new UserError(`${place}: the architecture "${config.model_type}" is not supported. These are: ${known}.`);
}
