/**
 * A reward that asks a judge behind HTTP. Rows have `question` and `answer`.
 *
 *     JUDGE_URL=http://localhost:8000/judge grpo-ma train --task examples/judge.ts --reward-concurrency 8 …
 *
 * The judge gets {question, reference, answer} as JSON, and replies with {"score": a number, or null to abstain}.
 */
interface Row {
  question: string;
  answer: string;
}

async function judge({ row, answer }: { row: Row; answer: string }): Promise<number | null> {
  if (!process.env.JUDGE_URL) throw new Error("set JUDGE_URL");
  const response = await fetch(process.env.JUDGE_URL, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ question: row.question, reference: row.answer, answer }),
  });
  // A throw stops the run and names the row. Returning 0 would teach the model that this answer was wrong.
  if (!response.ok) throw new Error(`the judge gave status ${response.status}`);
  return ((await response.json()) as { score: number | null }).score;
}

export default {
  prompt: (row: Row): string => `${row.question}\nThink inside <think></think>, then answer inside <answer></answer>.`,
  rewards: { accuracy: judge },
};
