import { detection } from "./detection.js";
import { ocrVqa } from "./ocr-vqa.js";
import { affordance, demand } from "./pointing.js";
import { trajectory } from "./trajectory.js";

export const IMAGE_TASKS = { detection, affordance, demand, trajectory, "ocr-vqa": ocrVqa };
