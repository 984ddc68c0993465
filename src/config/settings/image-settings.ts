/** Images, and the built-in tasks that have them. */
import { z } from "zod";
import { fraction, text, whole } from "./fields.js";

export const builtInTasks = {
  scenes: whole(1).max(1e6).default(2000).describe("Training scenes that an image task generates when it has no data"),
  sceneSize: whole(56).max(2048).default(336).describe("Side of a generated scene, in pixels"),
  maskThreshold: fraction.default(0.5).describe("A grey mask holds the pixels above this share of its brightest"),
  trajectoryStart: z.boolean().default(true).describe("Reward a trajectory's start point, as the paper's code does"),
  urdfs: text.optional().describe("Folder of URDF objects for manipulation scenes (default: generated objects)"),
};

export const pixels = {
  minPixels: whole(1)
    .max(1e8)
    .optional()
    .describe("Smaller images are scaled up to this many pixels (default: the model's)"),
  maxPixels: whole(1)
    .max(1e8)
    .optional()
    .describe(
      "Larger images are scaled down to this many pixels (default: the model's; for Qwen2.5-VL at most 1003520)",
    ),
};
