import { UserError } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import type { Family } from "../architecture.js";
import { gemma3, gemma3_text } from "./gemma3.js";
import { gemma4, gemma4_text } from "./gemma4.js";
import { granite, granitemoehybrid } from "./granite.js";
import { idefics3 } from "./idefics3.js";
import { lfm2 } from "./lfm2.js";
import { llama } from "./llama.js";
import { ministral3, mistral3 } from "./ministral3.js";
import { mistral } from "./mistral.js";
import { olmo3 } from "./olmo3.js";
import { phi3 } from "./phi3.js";
import { qwen2 } from "./qwen2.js";
import { qwen2_5_vl } from "./qwen2_5_vl.js";
import { qwen3 } from "./qwen3.js";
import { qwen3_5, qwen3_5_text } from "./qwen3_5.js";
import { qwen3_5_moe, qwen3_5_moe_text } from "./qwen3_5_moe.js";
import { qwen3_moe } from "./qwen3_moe.js";
import { qwen3_vl } from "./qwen3_vl.js";
import { qwen3_vl_moe } from "./qwen3_vl_moe.js";
import { smollm3 } from "./smollm3.js";

/** The families by the `model_type` of config.json. */
export const FAMILIES = new Map<unknown, Family>(
  Object.entries({
    gemma3,
    gemma3_text,
    gemma4,
    gemma4_text,
    granite,
    granitemoehybrid,
    idefics3,
    lfm2,
    llama,
    ministral3,
    mistral,
    mistral3,
    olmo3,
    phi3,
    qwen2,
    qwen2_5_vl,
    qwen3,
    qwen3_5,
    qwen3_5_moe,
    qwen3_5_moe_text,
    qwen3_5_text,
    qwen3_moe,
    qwen3_vl,
    qwen3_vl_moe,
    smollm3,
    smolvlm: idefics3,
  }),
);

export function familyOf(config: JsonObject, place: string): Family {
  const family = FAMILIES.get(config.model_type);
  if (family) return family;
  const known = [...FAMILIES.keys()].join(", ");
  throw new UserError(
    `${place}: the architecture "${config.model_type}" is not supported. These are: ${known}. ` +
      'To add another, see "Adding a family" in docs/development.md.',
  );
}
