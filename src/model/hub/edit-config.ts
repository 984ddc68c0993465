import { randomUUID } from "node:crypto";
import type { JsonObject } from "../../util/files.js";

/**
 * The text of a config with `change` applied, and every number written as it was. JavaScript would turn 0.0 into 0,
 * which Transformers refuses where it expects a float. So `change` sees each number as a string that it must pass on.
 */
export function editedConfig(text: string, change: (config: JsonObject) => JsonObject): string {
  const mark = randomUUID();
  const quoted = text.replace(/"(?:[^"\\]|\\.)*"|(-?\d[\d.eE+-]*)/g, (token, number) =>
    number ? `"${mark}${number}"` : token,
  );
  return `${JSON.stringify(change(JSON.parse(quoted)), null, 2).replace(new RegExp(`"${mark}(.*?)"`, "g"), "$1")}\n`;
}
