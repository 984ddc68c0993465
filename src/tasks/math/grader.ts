/** Grades maths answers under a time limit. The parser and the algebra load in a thread, once an answer needs them. */
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import pLimit from "p-limit";
import type { Verdict } from "./equivalence.js";

export const MAX_ANSWER_LENGTH = 1000;
const SECONDS = 2;
const UNREADABLE: Verdict = { isRight: false, fits: false };
const WHOLE = /^-?\d+$/;
// The path goes through dist/, so that it is right when tests run this file from src/ too.
const THREAD = new URL("../../../dist/tasks/math/grader-thread.js", import.meta.url);

/** Answers are graded one at a time, so that none is timed while it waits for another. */
const inTurn = pLimit(1);
let idle: Worker | undefined;

async function startThread(): Promise<Worker> {
  const worker = new Worker(THREAD, { execArgv: [] });
  await once(worker, "message");
  return worker;
}

async function gradeInThread(answer: string, gold: string, seconds: number): Promise<Verdict> {
  const worker = idle ?? (await startThread());
  idle = undefined;
  worker.ref();
  worker.postMessage([answer, gold]);
  const signal = AbortSignal.timeout(1000 * seconds);
  try {
    const [verdict] = await once(worker, "message", { signal });
    worker.unref();
    idle = worker;
    return verdict;
  } catch (error) {
    await worker.terminate();
    if (signal.aborted) return UNREADABLE;
    throw error;
  }
}

/** An answer that is too long, or takes over `seconds` to compare, is wrong. */
export async function grade(answer: string, gold: string, seconds = SECONDS): Promise<Verdict> {
  if (answer === "" || answer.length > MAX_ANSWER_LENGTH) return UNREADABLE;
  if (WHOLE.test(answer) && WHOLE.test(gold)) return { isRight: BigInt(answer) === BigInt(gold), fits: true };
  return inTurn(() => gradeInThread(answer, gold, seconds));
}
