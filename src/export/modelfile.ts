/** Writes Ollama's Modelfile. Its Go template is built from the text that the Jinja template puts between messages. */
import { randomUUID } from "node:crypto";
import { given } from "../config/options.js";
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

/** Ollama's context on a machine with under 24 GiB of GPU memory. It drops the start of a conversation that is longer. */
const DEFAULT_CONTEXT = 4096;

/** The `num_ctx` that holds the run's conversations, or undefined if Ollama's default does. */
function contextFor({ longestConversation = 0 }: Usage): number | undefined {
  return longestConversation > DEFAULT_CONTEXT ? 2 ** Math.ceil(Math.log2(longestConversation)) : undefined;
}

/** Sentences on how the model will differ under Ollama from what it was in training. */
export function ollamaCaveats(usage: Usage): string[] {
  const [tools, context] = [usage.tools, contextFor(usage)];
  return [
    tools &&
      "Ollama will not call this model's tools: the Modelfile's template has no place for them, so Ollama refuses a request " +
        "that lists any. Serve it with `llama-server --jinja` or `grpo-ma serve`.",
    context &&
      `The run's conversations reach ${usage.longestConversation} tokens, and Ollama may keep only ${DEFAULT_CONTEXT} by ` +
        `default. The Modelfile therefore sets \`num_ctx\` to ${context}; raise it if yours are longer.`,
  ].filter((sentence) => typeof sentence === "string");
}

export function modelfile(gguf: string, render: Render, stops: readonly string[], usage: Usage): string {
  const { temperature = 1, topK = 0, topP = 1 } = usage.run?.settings ?? {};
  const lines = [
    `FROM "./${gguf}"`,
    ...templateLines(render, usage.systemPrompt),
    ...stops.filter((stop) => /^[^\s"]+$/.test(stop)).map((stop) => `PARAMETER stop "${stop}"`),
    // Ollama's defaults would penalise the repeats that tags and JSON are made of.
    ...Object.entries(
      given({ temperature, top_k: topK, top_p: topP, repeat_penalty: 1, num_ctx: contextFor(usage) }),
    ).map(([name, value]) => `PARAMETER ${name} ${value}`),
  ];
  return `${lines.join("\n")}\n`;
}
