/** Writes Ollama's Modelfile. Its Go template is built from the text that the Jinja template puts between messages. */
import { randomUUID } from "node:crypto";
import type { Usage } from "./usage.js";

/** Renders the whole prompt for some messages. */
export type Render = (messages: { role: string; content: string }[]) => string;

/** A Modelfile's parser drops characters that do not print. */
const UNPRINTABLE = /[^\P{Z} ]|\p{C}/gu;

/** A Go template action that writes the text as it is. */
function goText(text: string): string {
  const escaped = (sign: string): string => `\\U${(sign.codePointAt(0) ?? 0).toString(16).padStart(8, "0")}`;
  return text && `{{ ${JSON.stringify(text).replace(UNPRINTABLE, escaped)} }}`;
}

/** The texts before, between and after messages of these roles, or undefined if the template refuses or moves a message. */
function framing(render: Render, roles: string[]): string[] | undefined {
  const mark = randomUUID();
  try {
    const parts = render(roles.map((role, i) => ({ role, content: `${mark}${i}` }))).split(new RegExp(`${mark}(\\d)`));
    const isInOrder = parts.filter((_, i) => i % 2 === 1).join() === [...roles.keys()].join();
    return isInOrder ? parts.filter((_, i) => i % 2 === 0) : undefined;
  } catch {
    return undefined;
  }
}

function templateLines(render: Render, systemPrompt: string | undefined): string[] {
  const [opening = "", closing] = framing(render, ["user"]) ?? [];
  if (closing === undefined) return [];
  const [, toAssistant = closing, toUser = ""] = framing(render, ["user", "assistant", "user"]) ?? [];
  const [beforeSystem = "", afterSystem] = framing(render, ["system", "user"]) ?? [];
  const head =
    afterSystem === undefined
      ? goText(opening)
      : `{{ if .System }}${goText(beforeSystem)}{{ .System }}${goText(afterSystem)}{{ else }}${goText(opening)}{{ end }}`;
  const turns = [
    "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}",
    `{{ if eq .Role "user" }}{{ .Content }}{{ if $last }}${goText(closing)}{{ else }}${goText(toAssistant)}{{ end }}`,
    `{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}${goText(toUser)}{{ end }}{{ end }}{{ end }}`,
  ];
  // The opening holds the system prompt already. SYSTEM shows it to clients, where it can be written without loss.
  const isWritable =
    systemPrompt &&
    beforeSystem + systemPrompt + afterSystem === opening &&
    !/"""|"$/.test(systemPrompt) &&
    systemPrompt.replace(/[\n\t]/g, "").search(UNPRINTABLE) < 0;
  return [`TEMPLATE """${head}${turns.join("")}"""`, ...(isWritable ? [`SYSTEM """${systemPrompt}"""`] : [])];
}

export function modelfile(gguf: string, render: Render, stops: readonly string[], usage: Usage): string {
  const { temperature = 1, topK = 0, topP = 1 } = usage.run?.settings ?? {};
  const lines = [
    `FROM "./${gguf}"`,
    ...templateLines(render, usage.systemPrompt),
    ...stops.filter((stop) => /^[^\s"]+$/.test(stop)).map((stop) => `PARAMETER stop "${stop}"`),
    // Ollama's defaults would penalise the repeats that tags and JSON are made of.
    ...Object.entries({ temperature, top_k: topK, top_p: topP, repeat_penalty: 1 }).map(
      ([name, value]) => `PARAMETER ${name} ${value}`,
    ),
  ];
  return `${lines.join("\n")}\n`;
}
