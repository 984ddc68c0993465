/** Settings that others leave without effect. They get a warning, and no error, since a shared recipe may hold them. */
import { type Notify, silent } from "../util/events.js";
import type { JsonObject } from "../util/files.js";
import { flagName, given } from "./resolve.js";

/** `settings` have their defaults, and lack what the command does not take. `written` are the user's own. */
type Rule = [keys: string, when: (settings: JsonObject, written: JsonObject) => unknown, reason: string];

const hasNoHeldOutRows = (s: JsonObject): unknown => "maxSteps" in s && s.data && !s.evalData && !s.validationSplit;
const isGreedyEval = (s: JsonObject): boolean => Array.isArray(s.passAt) && s.passAt.length === 0 && !s.samples;

const splitsResults = (s: JsonObject): boolean => Array.isArray(s.branchAfter) && s.branchAfter.includes("result");

const VLLM_BOUNDS = "vllmImportanceSamplingMode vllmImportanceSamplingClipMax vllmImportanceSamplingClipMin";

const RULES: Rule[] = [
  ["answers answerWeight scaleThoughts branchAfter", (s) => s.algorithm === "grpo", "with --algorithm grpo"],
  ["maxThoughtTokens", (s) => s.think === false, "with --no-think"],
  ["answers answerWeight scaleThoughts", (s) => s.think === false && !splitsResults(s), "with --no-think"],
  ["answers", (s) => s.breaks && !splitsResults(s), "with --breaks"],
  ["autoBudget autoMaxAnswers", (s) => s.answers !== "auto", "without --answers auto"],
  ["autoMaxThoughts", (s) => s.thoughts !== "auto", "without --thoughts auto"],
  [
    "autoPromptCost autoPassCost autoRewardCost",
    (s) => s.thoughts !== "auto" && s.answers !== "auto",
    "without --thoughts auto or --answers auto",
  ],
  [
    `vllmServerBaseUrl vllmServerTimeout vllmAdapterFolder ${VLLM_BOUNDS}`,
    (s) => s.useVllm === false,
    "without --use-vllm",
  ],
  [VLLM_BOUNDS, (s) => s.vllmImportanceSamplingCorrection === false, "with --no-vllm-importance-sampling-correction"],
  ["loraR loraAlpha loraDropout loraTargetModules", (s) => s.usePeft === false, "with --no-use-peft"],
  ["cispoCap", (s) => s.lossType !== "cispo", "without --loss-type cispo"],
  ["epsilon epsilonHigh", (s) => s.lossType === "cispo", "with --loss-type cispo, whose bound is --cispo-cap"],
  ["useBiasCorrectionKl", (s) => s.beta === 0 && s.useBiasCorrectionKl, "with --beta 0"],
  ["numTrainEpochs", (_, written) => Number(written.maxSteps) > 0, "with --max-steps"],
  ["evalRows metricForBestModel greaterIsBetter", hasNoHeldOutRows, "without --eval-data or --validation-split"],
  ["temperature topK topP", isGreedyEval, "without --pass-at or --samples, since accuracy is greedy"],
  ["topK topP siblingSampling", (s) => s.temperature === 0, "with --temperature 0"],
  ["siblingSampling", (s) => s.samples === 1, "without --samples"],
  ["evalRows columns", (s) => s.prompt, "with --prompt"],
  ["scenes", (s) => s.data, "with --data"],
  ["unsafeNoSandbox", (s) => s.unsafeNoSandbox && s.task && s.task !== "code", "without the code task"],
  ["urdfs", (s) => s.task && s.task !== "manipulation", "without the manipulation task"],
  ["trajectoryStart", (s) => s.task && s.task !== "trajectory", "without the trajectory task"],
  [
    "scenes sceneSize maskThreshold",
    (s) => /^(math|code|arithmetic|chat)$/.test(String(s.task)),
    "without a built-in image task",
  ],
];

export function warnOfIgnored(options: object, settings: object, notify: Notify = silent): void {
  const written = given(options);
  for (const key of Object.keys(written)) {
    const rule = RULES.find(([keys, when]) => keys.split(" ").includes(key) && when(settings as JsonObject, written));
    if (rule) notify({ type: "warning", message: `${flagName(key)} has no effect ${rule[2]}.` });
  }
}
