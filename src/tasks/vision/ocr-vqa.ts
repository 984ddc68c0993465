/** The ocr-vqa task: the model answers a question from the text in an image. */
import { distance } from "fastest-levenshtein";
import { lastSection } from "../../scoring/sections.js";
import type { BuiltIn, Sample } from "../../scoring/task.js";
import { must } from "../../util/errors.js";
import type { JsonObject } from "../../util/files.js";
import { largest, mean } from "../../util/numbers.js";
import { type AnswerKind, answerOf, imageTask } from "./answers.js";
import { BRIGHT_COLOURS, generator, type SceneMaker, scatter } from "./generated/placement.js";
import type { Shape } from "./generated/shapes.js";
import { field, type ImageRow, optionalField, readImageRow, shown, structured } from "./rows.js";

export interface OcrRow extends ImageRow {
  /** A response may match any of these texts. */
  answers: string[];
}

/** These limits bound the time that one reward takes. */
const [MAX_ANSWERS, MAX_ANSWER_LENGTH] = [100, 2000];

const TEXT: AnswerKind<string> = {
  request: "the short answer, as the image words it,",
  parse: (answer) => answer || undefined,
  isBare: () => true,
};

const normalised = (text: string): string => text.toLowerCase().trim().replace(/\s+/g, " ");

/** ANLS's similarity: 1 − the Levenshtein distance / the longer length, in code points, and 0 if that is below a half. */
function similarity(answer: string, truth: string): number {
  // A code point is at most two UTF-16 units, so this answer is over twice as long as the truth.
  if (answer.length > 4 * truth.length) return 0;
  // The library counts UTF-16 units, so each of the truth's code points gets one unit, and all others share one.
  const units = new Map(Array.from(truth, (character, i) => [character, String.fromCharCode(i + 1)]));
  const recoded = (text: string): string => Array.from(text, (character) => units.get(character) ?? "\0").join("");
  const [a, b] = [recoded(answer), recoded(truth)];
  const score = 1 - distance(a, b) / Math.max(a.length, b.length);
  return score < 0.5 ? 0 : score;
}

function accuracy(sample: Sample<OcrRow>): number {
  const answer = normalised(answerOf(TEXT, sample) ?? "");
  return largest(sample.row.answers.map((truth) => similarity(answer, normalised(truth))));
}

function read(data: JsonObject, folder: string): OcrRow {
  const row = readImageRow(data, folder);
  const given = field(data, ["answers", "answer"]);
  // A table holds a list as text. In `answer`, text such as [1, 2] may be what the image says, so only quotes mark a list.
  const isQuotedList = typeof given === "string" && /^\s*\[\s*["'].*\]\s*$/s.test(given);
  const value = isQuotedList || optionalField(data, ["answers"]) !== undefined ? structured(given) : given;
  if (isQuotedList && typeof value === "string") {
    throw new Error(`"answers" is not a valid list: ${shown(value)}; put commas between its items`);
  }
  const list: unknown[] = [value].flat();
  const answers = list.map((one) => String(one).trim()).filter((one) => one !== "");
  if (answers.length === 0 || !list.every((one) => typeof one === "string" || typeof one === "number")) {
    throw new Error(`"answers" must be some text, or a list of texts, not ${shown(value)}`);
  }
  if (answers.length > MAX_ANSWERS || answers.some((one) => one.length > MAX_ANSWER_LENGTH)) {
    throw new Error(`"answers" is over the limit of ${MAX_ANSWERS} answers of ${MAX_ANSWER_LENGTH} characters`);
  }
  if (answers.every((one) => lastSection(`<answer>${one}</answer>`, "answer") !== one)) {
    throw new Error(`no response could match ${shown(value)}, since it holds an answer tag`);
  }
  return { ...row, answers };
}

/** Makes a scene of signs in different colours, each with a number of three or four digits. */
const signScene: SceneMaker = (random, size) => {
  // A digit is 3 × 5 dots, with one dot of space around it.
  const dot = Math.floor(size / 40);
  const colours = random.shuffled(BRIGHT_COLOURS);
  const signs = scatter(random, size, () => [(4 * random.integer(3, 4) + 1) * dot, 7 * dot]).map((box, i) => {
    const [[x, y, right], colour] = [box, must(colours[i])];
    const length = ((right - x) / dot - 1) / 4;
    const text = String(random.integer(10 ** (length - 1), 10 ** length - 1));
    const digits = Array.from(text, (kind, j): Shape => {
      const left = x + (4 * j + 1) * dot;
      return { kind, colour: colour === "blue" ? "white" : "black", box: [left, y + dot, left + 3 * dot, y + 6 * dot] };
    });
    return { colour, text, shapes: [{ kind: "rectangle", colour, box }, ...digits] };
  });
  const { colour, text } = random.pick(signs);
  const shapes = signs.flatMap((sign) => sign.shapes);
  return {
    image: { size, background: "grey", shapes },
    question: `What number is on the ${colour} sign?`,
    answers: [text],
  };
};

export const ocrVqa: BuiltIn<OcrRow> = (options) => ({
  ...imageTask(TEXT, options.think, {
    accuracy,
    solution: ({ answers }) => ({ think: "find the text and read it", answer: must(answers[0]) }),
  }),
  read,
  metrics: (samples) => ({ anls: mean(samples.map(accuracy)) }),
  generate: generator("ocr-vqa", options, signScene),
});
