/**
 * Samples the rows of a task with a `rollout`. The user's program runs once for each leaf of the tree, against an
 * endpoint on loopback that knows each run by its key.
 */
import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import pLimit from "p-limit";
import type { PromptTree } from "../rollout/responses.js";
import type { SampleOptions, SampleRequest, Sampler, TreeShape } from "../rollout/sampler.js";
import { stagesOf } from "../rollout/stages.js";
import type { Tree } from "../rollout/tree.js";
import { blame, must, phraseOf, UserError } from "../util/errors.js";
import { unlessAborted } from "../util/event-loop.js";
import { type Notify, silent, warning } from "../util/events.js";
import { range } from "../util/numbers.js";
import { option, phrase } from "../util/phrase.js";
import { digestOf, listen } from "./http.js";
import { ProgramCalls, type ProgramContext } from "./program-calls.js";
import { type ProgramEpisode, programTree } from "./program-tree.js";
import type { Answerer } from "./wire.js";

const MODEL = "grpo-ma";
/** This many programs run at once, which fills a batch and stays well within the usual limit on open files. */
const MOST_PROGRAMS = 128;
const LIMITS = phrase`${option("maxTurns")}, ${option("maxPromptTokens")} and ${option("maxResultTokens")}`;

/** What the programs of one call of `sample` share. */
interface Session {
  baseURL: string;
  /** What answers each program that is running, by the digest of its key. */
  answerers: Map<string, Answerer>;
  signal: AbortSignal;
  onCut(place: string, refusal: Error): void;
}

/** Runs the program once. It counts as hung when it has gone `toolTimeout` with no call under way. */
async function runEpisode(tree: ProgramContext, path: number[], session: Session): Promise<ProgramEpisode> {
  const { row, place, task, program } = tree.prompt;
  const { toolTimeout } = program.settings;
  session.signal.throwIfAborted();
  const [calls, apiKey, ended] = [new ProgramCalls(tree, path), randomUUID(), new AbortController()];
  const { signal } = ended;
  const stop = (): void => ended.abort(session.signal.reason);
  session.signal.addEventListener("abort", stop);

  let underWay = 0;
  const watchdog = setTimeout(() => {
    if (underWay > 0) return;
    const message = phrase`The task's rollout hung on ${place}: for ${toolTimeout} s it neither returned nor had a reply
        from the model. ${option("toolTimeout")} sets the limit.`;
    ended.abort(new UserError(message));
  }, 1000 * toolTimeout);
  session.answerers.set(digestOf(apiKey), async (request, left) => {
    const answer = await calls.admit(request);
    underWay++;
    return answer(left).finally(() => {
      if (--underWay === 0 && !signal.aborted) watchdog.refresh();
    });
  });

  let result: unknown;
  try {
    const running = (async () =>
      task.task.rollout?.({ row, baseURL: session.baseURL, apiKey, model: MODEL, signal }))();
    result = await unlessAborted(running, signal);
  } catch (error) {
    signal.throwIfAborted();
    if (!calls.cut)
      throw new UserError(phrase`The task's rollout failed on ${place}: ${phraseOf(error)}`, { cause: error });
  } finally {
    clearTimeout(watchdog);
    session.signal.removeEventListener("abort", stop);
    session.answerers.delete(digestOf(apiKey));
    ended.abort();
  }

  // A module's rewards run in another thread, which gets a copy.
  const copy = blame(`The task's rollout must return plain data, and did not on ${place}`, () =>
    structuredClone(result),
  );
  const episode = calls.episode(copy);
  if (episode && calls.cut) session.onCut(place, calls.cut);
  if (episode) return episode;
  const why = calls.cut
    ? phrase`${phraseOf(calls.cut)} Raise ${option("maxPromptTokens")}.`
    : "It must send its requests to the baseURL that it is given, with the apiKey.";
  throw new UserError(phrase`The task's rollout had no reply from the model on ${place}. ${why}`);
}

/** The number of each leaf's node at each level. */
function leafNumbers([roots, ...splits]: readonly number[], only = range(must(roots))): number[][] {
  const extended = (paths: number[][], count: number): number[][] =>
    paths.flatMap((path) => range(count).map((i) => [...path, i]));
  return splits.reduce(
    extended,
    only.map((k) => [k]),
  );
}

async function samplePrograms<P extends SampleRequest>(
  sampler: Sampler,
  prompts: readonly P[],
  shape: TreeShape,
  { onTree, ...options }: SampleOptions<PromptTree<P>>,
  onCut: Session["onCut"],
): Promise<PromptTree<P>[]> {
  const ended = new AbortController();
  const signal = AbortSignal.any([ended.signal, ...(options.signal ? [options.signal] : [])]);
  setMaxListeners(0, signal);
  const answerers: Session["answerers"] = new Map();
  const endpoint = await listen({
    ...{ address: "127.0.0.1", port: 0, model: MODEL, notify: silent },
    answererFor: (digest) => answerers.get(digest),
    // Each episode's calls are counted instead.
    queue: { requests: Infinity, bytes: Infinity },
  });
  const [session, slots] = [{ baseURL: endpoint.baseURL, answerers, signal, onCut }, pLimit(MOST_PROGRAMS)];

  async function grow(prompt: P): Promise<PromptTree<P>> {
    const { program } = prompt;
    if (!program) return must((await sampler.sample([prompt], shape, { ...options, signal }))[0]);
    const turns = new Map<string, Promise<Tree>>();
    let policyVersion: number | undefined;
    async function sampleTurn(request: SampleRequest): Promise<Tree> {
      try {
        const { tree } = must((await sampler.sample([request], [], { ...options, signal }))[0]);
        policyVersion ??= tree.policyVersion;
        return tree;
      } catch (error) {
        // A failure of the sampler is the run's, whatever the program would make of it.
        ended.abort(error);
        throw error;
      }
    }
    const stages = stagesOf(prompt.task, program.settings, shape);
    const context: ProgramContext = {
      prompt: { ...prompt, program },
      stages,
      sample(request) {
        const name = JSON.stringify(request.key);
        if (!turns.has(name)) turns.set(name, sampleTurn(request));
        return must(turns.get(name));
      },
    };
    const splits = stages.flatMap((stage) => stage.branches ?? []);
    const paths = leafNumbers(splits, prompt.only && [...prompt.only]);
    const episodes = await Promise.all(paths.map((path) => slots(runEpisode, context, path, session)));
    const { tokenizer, stopIds } = program.chat;
    const tree = programTree(episodes, (tokens) =>
      tokenizer.decode(stopIds.includes(tokens.at(-1) ?? -1) ? tokens.slice(0, -1) : tokens),
    );
    if (policyVersion !== undefined) tree.policyVersion = policyVersion;
    return { prompt: { ...prompt, tokens: tree.tokens, messages: must(episodes[0]).opening }, tree };
  }

  const growing = prompts.map(async (prompt) => {
    const grown = await grow(prompt);
    onTree?.(grown);
    return grown;
  });
  try {
    return await Promise.all(growing);
  } finally {
    // This ends any other programs, and the turns that no program waits for, before the weights change.
    ended.abort();
    await Promise.allSettled([endpoint.close(), ...growing]);
  }
}

/** Gives a sampler that also takes the rows of programs. */
export function withPrograms(sampler: Sampler): Sampler {
  let hasWarned = false;
  function warnOnce(notify: Notify, place: string, refusal: Error): void {
    const message = phrase`An episode on ${place} was cut, and is scored as it stands. ${phraseOf(refusal)} The limits are
        ${LIMITS}.`;
    if (!hasWarned) notify(warning(message));
    hasWarned = true;
  }
  return {
    sample(prompts, shape, options) {
      if (!prompts.some(({ program }) => program)) return sampler.sample(prompts, shape, options);
      return samplePrograms(sampler, prompts, shape, options, warnOnce.bind(undefined, options.notify ?? silent));
    },
  };
}
