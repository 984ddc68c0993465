/** GRPO as the training loop sees it: it hands each step its parts, and turns the result into lines for the logs. */
import type { Workload } from "../../policy/memory/memory-plan.js";
import { largestShape, stagesOf, treeSize } from "../../rollout/stages.js";
import { type JsonObject, validate } from "../../util/files.js";
import { largest } from "../../util/numbers.js";
import type { Method, StepRecord } from "../method.js";
import type { Session } from "../session.js";
import { grpoStep } from "../step.js";
import type { Stopwatch } from "../stopwatch.js";
import { type GrpoState, grpoState } from "./grpo-state.js";
import { samplerOverRanks, scorerOverRanks } from "./over-ranks.js";
import { type RolloutInputs, Rollouts } from "./rollouts.js";
import { TreePolicy } from "./tree-policy.js";
import { type ScoringInputs, scoringEarly, treeScorer } from "./tree-scorer.js";

type GrpoInputs = RolloutInputs & Pick<ScoringInputs, "scorer">;

export function grpoWorkload({ settings, prompts }: GrpoInputs): Workload {
  const shape = largestShape(settings);
  const sizes = prompts.sections.map((sections) =>
    treeSize(stagesOf({ sections, agent: prompts.agent }, settings, shape)),
  );
  return {
    needsReference: settings.beta > 0,
    shape,
    pathTokens: prompts.longest + largest(sizes.map((size) => size.pathTokens)),
    treeTokens: prompts.longest + largest(sizes.map((size) => size.tokens)),
  };
}

export class Grpo implements Method {
  private readonly state: GrpoState;
  private readonly rollouts: Rollouts;

  constructor(
    private readonly inputs: GrpoInputs,
    private readonly session: Pick<Session, "ranks" | "signal" | "sampler" | "policy" | "optimizer" | "served">,
    progress?: JsonObject,
  ) {
    this.state = progress ? validate(grpoState, progress, "The checkpoint") : { tokens: 0, drawn: 0, flatRollouts: 0 };
    this.rollouts = new Rollouts(inputs, this.state, session.ranks.rank === 0);
  }

  progress(): JsonObject {
    return structuredClone(this.state);
  }

  async step(step: number, stopwatch: Stopwatch): Promise<StepRecord> {
    const { inputs, session, rollouts } = this;
    const { ranks, optimizer } = session;
    const { settings } = inputs;
    stopwatch.expect("sample", "score", "reference");
    const sampler = samplerOverRanks(scoringEarly(session.sampler(settings), inputs), ranks, stopwatch);
    const scorer = scorerOverRanks(treeScorer(inputs, step, session.signal), ranks, stopwatch);
    const policy = new TreePolicy(inputs, session, step, stopwatch);
    const metrics = await grpoStep(step, { rollouts, sampler, scorer, policy, optimizer, settings });
    session.served?.watch(metrics);
    this.state.tokens += policy.tokens;
    return { metrics: { ...metrics, num_tokens: this.state.tokens }, ...rollouts.lines };
  }
}
