import { fieldOf, noField } from "../data/row.js";
import { toMessages } from "../scoring/messages.js";
import type { BuiltIn } from "../scoring/task.js";

/** Rows as TRL takes them: a `prompt` that is sent as it is. The rewards come from --reward-funcs. */
export const chat: BuiltIn = () => ({
  prompt(row) {
    const prompt = fieldOf(row, "prompt");
    if (prompt === undefined) throw noField(row, "prompt");
    return toMessages(prompt);
  },
  rewards: {},
});
