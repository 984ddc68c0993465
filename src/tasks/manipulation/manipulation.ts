/** The model names a pixel, a suction cup pulls there, and the simulator says whether a part moved. */

import { demonstrate, isWellFormed, lastSection } from "../../scoring/sections.js";
import type { BuiltIn } from "../../scoring/task.js";
import { must, UserError } from "../../util/errors.js";
import { mean } from "../../util/numbers.js";
import { answerOf, pointOn } from "../vision/answers.js";
import { type ManipulationRow, readManipulationRow } from "./manipulation-rows.js";
import { generatedScenes, TEST_SCENES } from "./objects/scene-generator.js";
import { folderScenes } from "./objects/urdf-folder.js";
import { pull } from "./simulator/physics.js";
import { Stage, sceneKey } from "./simulator/scene.js";
import { findPull, type Pixel } from "./simulator/search.js";
import type { View } from "./simulator/view.js";

const POINT = pointOn("the object");
const SYSTEM = "You are a robot arm with a suction cup. It pulls straight out from the surface.";
const WITH_THOUGHT = "Reason inside <think></think>, without the point. Put the point [x, y] inside <answer></answer>.";
const ANSWER_ONLY = "Put the point [x, y] inside <answer></answer>.";

/** Where the middle third of the objects' places begins and ends. */
const MIDDLE = { from: 0.38, to: 0.62 };

/** Says how the part moves, and roughly where it is. */
function thoughtFor({ x, y }: Pixel, view: View): string {
  const { slides } = must(view.object.parts[must(view.touch(x, y)).part]);
  const band = (at: number, words: string[]): string =>
    must(words[at < MIDDLE.from * view.size ? 0 : at < MIDDLE.to * view.size ? 1 : 2]);
  const place = `${band(y, ["top", "middle", "bottom"])} ${band(x, ["left", "centre", "right"])}`;
  return `${slides ? "Sliding" : "Hinged"} part, ${place}.`;
}

const manipulation: BuiltIn<ManipulationRow> = ({ think, scenes, sceneSize, urdfs }) => {
  const stage = new Stage();
  const sections = think ? ["think", "answer"] : ["answer"];
  return {
    sections,
    coordinates: true,
    system: SYSTEM,
    read: readManipulationRow,
    check: async (row) => stage.check(row),
    prompt: ({ question }) => `${question} ${think ? WITH_THOUGHT : ANSWER_ONLY}`,
    images: (row) => [{ width: row.size, height: row.size, key: sceneKey(row), draw: () => stage.view(row).picture() }],
    rewards: {
      format(sample) {
        const point = answerOf(POINT, sample);
        const isBare = !!point && POINT.isBare(lastSection(sample.completion, "answer") ?? "", point);
        return isBare && isWellFormed(sample.completion, sections);
      },
      async accuracy({ completion, row }) {
        const point = answerOf(POINT, { completion });
        if (!point) return false;
        const view = stage.view(row);
        return (await pull(view.object.parts, view.touch(...point))).success;
      },
    },
    combine: ({ format, accuracy }) => (format ?? 0) * (accuracy ?? 0),
    metrics(samples) {
      const groups = {
        success_rate: samples,
        success_rate_seen: samples.filter(({ row }) => row.split === "seen"),
        success_rate_unseen: samples.filter(({ row }) => row.split === "unseen"),
      };
      return Object.fromEntries(
        Object.entries(groups)
          .filter(([, group]) => group.length > 0)
          .map(([name, group]) => [name, mean(group.map(({ rewards }) => rewards.accuracy ?? 0))]),
      );
    },
    marks({ completion, rewards }) {
      const point = answerOf(POINT, { completion });
      return point ? [{ shape: "points", points: [point], role: rewards.accuracy ? "success" : "failure" }] : [];
    },
    async demonstration(row) {
      const view = stage.view(row);
      const pixel = await findPull(view, JSON.stringify(row.camera));
      if (!pixel)
        throw new UserError("no pull that was tried succeeds in this scene; move the camera, or drop the row");
      return demonstrate(sections, {
        think: thoughtFor(pixel, view),
        answer: `[${pixel.x}, ${pixel.y}]`,
      });
    },
    generate(split, seed) {
      const count = split === "train" ? scenes : TEST_SCENES;
      const rows = urdfs ? folderScenes(stage, urdfs, split, seed, count) : generatedScenes(split, seed, count);
      return rows.map((row) => ({ ...row, size: sceneSize }));
    },
  };
};

export const SIMULATOR_TASKS = { manipulation };
