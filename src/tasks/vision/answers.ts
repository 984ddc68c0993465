/** What the image tasks share: the prompt's wording, the format reward and the reading of positions. */

import { locateImage, measureImage } from "../../images/decode.js";
import type { Box, Point } from "../../images/geometry.js";
import type { Size } from "../../images/picture.js";
import { coordinateLists, maskCoordinates } from "../../scoring/coordinates.js";
import { demonstrate, isWellFormed, lastSection } from "../../scoring/sections.js";
import type { Reward, Task } from "../../scoring/task.js";
import { must } from "../../util/errors.js";
import { type ImageRow, MAX_ITEMS } from "./rows.js";

export interface AnswerKind<Value> {
  /** The words in which the prompt asks for this kind of answer. */
  request: string;
  /** Reads the value, and ignores words around it. Gives undefined if there is no value, or a choice of several. */
  parse(answer: string): Value | undefined;
  /** Whether the answer is that value and nothing more. */
  isBare(answer: string, value: Value): boolean;
}

/** The answer with each list of coordinates as "#", and with no white space: "[[1, 2], [3, 4]]" gives "[#,#]". */
const skeletonOf = (answer: string): string => maskCoordinates(answer, "#").replace(/\s/g, "");

function oneList<Value extends number[]>(length: Value["length"], request: string): AnswerKind<Value> {
  return {
    request,
    parse(answer) {
      const [list, ...others] = coordinateLists(answer);
      return list?.length === length && others.length === 0 ? (list as Value) : undefined;
    },
    isBare: (answer) => skeletonOf(answer) === "#",
  };
}

export const BOX = oneList<Box>(4, "the box as [x1, y1, x2, y2]");
/** A box, or null where the answer is empty or is an empty list. */
export const BOX_OR_NONE: AnswerKind<Box | null> = {
  request: BOX.request,
  parse(answer) {
    const skeleton = skeletonOf(answer);
    const isNone = skeleton === "" || (skeleton.includes("[]") && coordinateLists(answer).length === 0);
    return isNone ? null : BOX.parse(answer);
  },
  isBare: (answer) => ["", "[]", "#"].includes(skeletonOf(answer)),
};
export const pointOn = (target: string): AnswerKind<Point> => oneList<Point>(2, `one point on ${target} as [x, y]`);
export const PATH: AnswerKind<Point[]> = {
  request: "the path as [[x, y], [x, y], ...]",
  parse(answer) {
    const lists = coordinateLists(answer);
    const isPath = lists.length > 0 && lists.length <= MAX_ITEMS && lists.every((list) => list.length === 2);
    return isPath ? (lists as Point[]) : undefined;
  },
  isBare: (answer, path) => skeletonOf(answer) === `[${path.map(() => "#")}]`,
};

/** Reads the value in the last answer tag, whether or not the response is well formed. */
export function answerOf<Value>(kind: AnswerKind<Value>, { completion }: { completion: string }): Value | undefined {
  const answer = lastSection(completion, "answer");
  return answer === undefined ? undefined : kind.parse(answer);
}

export const listText = (values: readonly number[]): string =>
  `[${values.map((value) => Number(value.toFixed(6))).join(", ")}]`;

/** Names the ninth of the image that a point is in, such as "top left". */
export function placeOf([x, y]: Point, { width, height }: Size): string {
  const third = (share: number): number => Math.min(2, Math.max(0, Math.floor(3 * share)));
  return `${["top", "middle", "bottom"][third(y / height)]} ${["left", "centre", "right"][third(x / width)]}`;
}

type Solution = Record<"think" | "answer", string>;

interface TaskParts<Row> {
  accuracy: Reward<Row>;
  /** Gives the kind of answer for a row that allows more than the prompt asks for, such as an empty list. */
  kindFor?(row: Row): AnswerKind<unknown>;
  /** Gives the thought and the answer that `sft` teaches. `size` is the first image's. */
  solution(row: Row, size: Size): Solution | Promise<Solution>;
}

/** Makes a task's prompt, rewards and demonstration from the kind of its answer. */
export function imageTask<Row extends ImageRow, Value>(
  kind: AnswerKind<Value>,
  think: boolean,
  { accuracy, solution, kindFor }: TaskParts<Row>,
): Task<Row> {
  const sections = think ? ["think", "answer"] : ["answer"];
  const opening = think ? "Think in <think></think>, without stating the answer. Then give" : "Give only";
  const format: Reward<Row> = ({ row, completion }) => {
    const allowed: AnswerKind<unknown> = kindFor?.(row) ?? kind;
    const answer = lastSection(completion, "answer") ?? "";
    const value = allowed.parse(answer);
    return isWellFormed(completion, sections) && value !== undefined && allowed.isBare(answer, value);
  };
  return {
    sections,
    prompt: ({ question }) => `${question}\n${opening} ${kind.request} in <answer></answer>.`,
    images: (row) => row.images,
    rewards: { format, accuracy },
    async demonstration(row) {
      const size = await measureImage(locateImage(must(row.images[0]), row.folder));
      return demonstrate(sections, await solution(row, size));
    },
  };
}
