/**
 * A reward that asks a judge behind HTTP. Rows have `question` and `answer`.
 *
 *     JUDGE_URL=http://localhost:8000/judge grpo-ma train --task examples/judge.ts --reward-concurrency 8 …
 *
 * The judge gets {question, reference, answer} as JSON, and replies with {"score": a number, or null to abstain}.
 * A copy of this file in your own project needs `npm install undici`.
 */
import { Agent, interceptors, request } from "undici";

interface Row {
  question: string;
  answer: string | number;
}

// After a 429, a passing fault of the server or a lost connection, the request is sent up to six more times. The wait is
// what Retry-After asks for, up to a minute, or else doubles from half a second. --reward-timeout bounds the whole call.
const dispatcher = new Agent().compose(
  interceptors.redirect({ maxRedirections: 5 }),
  interceptors.retry({ methods: ["POST"], maxRetries: 6, maxTimeout: 60_000, throwOnError: false }),
);

async function judge({ row, answer }: { row: Row; answer: string }): Promise<number | null> {
  if (!process.env.JUDGE_URL) throw new Error("set JUDGE_URL");
  const { statusCode, body } = await request(process.env.JUDGE_URL, {
    dispatcher,
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ question: row.question, reference: String(row.answer), answer }),
  });
  // A throw stops the run and names the row. Returning 0 would teach the model that this answer was wrong.
  if (statusCode >= 300) throw new Error(`the judge gave status ${statusCode}: ${(await body.text()).slice(0, 200)}`);
  return ((await body.json()) as { score: number | null }).score;
}

export default {
  prompt: (row: Row): string => `${row.question}\nThink inside <think></think>, then answer inside <answer></answer>.`,
  rewards: { accuracy: judge },
};
