import { existsSync } from "node:fs";
import { basename } from "node:path";
import type { Settings } from "../config/schema.js";
import { type Source, sourcesIn } from "../data/sources.js";
import { UserError } from "../util/errors.js";

/** The evaluation sets by name. One written without a name is named after its file, unless it is the only one. */
export function evalSources(evalData: Settings<"sft">["evalData"]): [name: string, source: Source][] {
  if (typeof evalData === "object" && !Array.isArray(evalData)) return Object.entries(evalData);
  const written = sourcesIn(evalData);
  const sets = written.map((text): [string, Source] => {
    if (typeof text !== "string") return ["", text];
    const [, name, source] = (!existsSync(text) && text.match(/^([\w-]+)=(.+)$/)) || [];
    return [
      name ??
        (written.length > 1
          ? basename(text)
              .replace(/\..*/, "")
              .replace(/[^\w:-]/g, "-")
          : ""),
      source ?? text,
    ];
  });
  const twice = sets.find(([name], i) => sets.findIndex(([other]) => other === name) < i);
  if (twice) throw new UserError(`Two evaluation sets are named "${twice[0]}". Name each, as --eval-data NAME=FILE.`);
  return sets;
}
