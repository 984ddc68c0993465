/** How a model was prompted in training, which its export has to keep. */
import { storedSettings } from "../config/options.js";
import type { Settings } from "../config/schema.js";
import type { RunFolder } from "../run/run-folder.js";
import { tasksOf } from "../setup/resolve.js";
import { trainedSystemPrompt } from "../setup/system-message.js";
import { phraseOf } from "../util/errors.js";
import { type Notify, warning } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { option, phrase } from "../util/phrase.js";

export interface Usage {
  systemPrompt: string | undefined;
  /** Variables of the chat template. */
  kwargs: JsonObject;
  /** The run that made the model, with its settings, if a run did. */
  run?: { folder: RunFolder; settings: JsonObject; step: number };
}

/** The task's own system prompt, for a run whose folder does not say which one it used. */
async function systemOfTask(settings: JsonObject, notify: Notify): Promise<string | undefined> {
  try {
    return (await tasksOf(settings.task as string | undefined, settings)).named?.task.system;
  } catch (error) {
    const message = phrase`The run's task does not load. If it had a system prompt, pass ${option("systemPrompt")}.
        ${phraseOf(error)}`;
    notify(warning(message));
    return undefined;
  }
}

export async function usageOf(
  asked: Settings<"export">,
  checkpoint: { folder: RunFolder; step: number } | undefined,
  notify: Notify,
): Promise<Usage> {
  const config = checkpoint?.folder.config();
  if (!checkpoint || !config) return { systemPrompt: asked.systemPrompt, kwargs: asked.chatTemplateKwargs ?? {} };
  const settings = storedSettings(config);
  const known = asked.systemPrompt ?? trainedSystemPrompt(config);
  const skipsThought = settings.think === false;
  return {
    systemPrompt: known === undefined ? await systemOfTask(settings, notify) : (known ?? undefined),
    kwargs: {
      ...(skipsThought && { enable_thinking: false }),
      ...(settings.chatTemplateKwargs as JsonObject | undefined),
      ...asked.chatTemplateKwargs,
    },
    run: { ...checkpoint, settings },
  };
}
