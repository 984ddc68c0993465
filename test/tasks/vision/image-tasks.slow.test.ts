import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import sharp from "sharp";
import { describe, expect, it } from "vitest";
import { parseSettings } from "../../../src/config/options.js";
import { readRecipe } from "../../../src/config/recipe.js";
import { affordanceRows } from "../../../src/data/formats/affordance-folders.js";
import { drawMarks, MARK_COLOURS } from "../../../src/images/marks.js";
import { score } from "../../../src/index.js";
import { moveCoordinates } from "../../../src/scoring/coordinates.js";
import { detection } from "../../../src/tasks/vision/detection.js";
import { sceneDrawing } from "../../../src/tasks/vision/generated/shapes.js";
import { ocrVqa } from "../../../src/tasks/vision/ocr-vqa.js";
import { affordance, demand } from "../../../src/tasks/vision/pointing.js";
import { trajectory } from "../../../src/tasks/vision/trajectory.js";
import { mean, range } from "../../../src/util/numbers.js";
import { dataFile, file, scratch } from "../../support/files.js";
import { scoresOf } from "../../support/tasks.js";
import { CASES, checked, DEFAULTS, SIZE, saying, stored, withImage } from "../../support/vision-tasks.js";

const DATA = process.env.GRPO_MA_TEST_DATA;
const IMAGE_TASKS = { detection, affordance, demand, trajectory, "ocr-vqa": ocrVqa };
const NAMES = Object.keys(IMAGE_TASKS);
const LABELS = {
  detection: { answer: [10, 10, 30, 20] },
  affordance: { mask: stored("grey.png") },
  demand: { mask: stored("grey.png") },
  trajectory: { answer: JSON.parse("[[4, 3], [20, 15]]") },
  "ocr-vqa": { answers: ["Coca Cola"] },
};

function scored(task, data, completions, settings = {}) {
  const predictions = dataFile(completions.map((completion, row) => ({ row, completion })));
  return score({ task, data: Array.isArray(data) ? dataFile(data.map(withImage)) : data, predictions, ...settings });
}
const scoredCases = (task, cases, settings) =>
  scored(
    task,
    cases.map(({ truth }) => ({ answer: truth })),
    cases.map(({ answer }) => saying(answer)),
    settings,
  );
const accuracies = ({ samples }) => samples.map(({ rewards }) => rewards.accuracy);
const near = (values) => values.map((value) => expect.closeTo(value, 9));

/** A new folder with copies of stored files, each under a path of its own. */
function folderOf(copies) {
  const folder = scratch();
  for (const [path, name] of Object.entries(copies)) cpSync(stored(name), join(folder, path));
  return folder;
}
function saved(folder, name, content) {
  writeFileSync(join(folder, name), JSON.stringify(content));
  return join(folder, name);
}

it("detection takes an empty answer as right on an image with no object, and on no other", async () => {
  const cases = [
    [[], saying("[]"), 1, 1],
    ["[]", saying("[ ]"), 1, 1],
    [[], saying(""), 1, 1],
    [[], saying("Nothing: []"), 0, 1],
    [[], saying("[1, 1, 9, 9]"), 1, 0],
    [[], saying("[] or [1, 1, 9, 9]"), 0, 0],
    [[], saying("a cat"), 0, 0],
    [[], "<think>t", 0, 0],
    [[1, 1, 9, 9], saying("[]"), 0, 0],
    [[1, 1, 9, 9], saying(""), 0, 0],
  ];
  const rows = cases.map(([answer]) => ({ answer }));
  const { samples, metrics } = await scored(
    "detection",
    rows,
    cases.map(([, completion]) => completion),
  );
  expect(samples.map(({ rewards }) => [rewards.format, rewards.accuracy])).toEqual(cases.map((one) => one.slice(2)));
  expect(metrics["iou@0.5"]).toBeCloseTo(0.4);
  const [{ row, task }] = await checked("detection", { answer: [] });
  expect(await task.task.demonstration(row)).toBe("<think>none</think><answer>[]</answer>");
});

describe("rewards", () => {
  it("give pycocotools' IoU", async () => {
    const result = await scoredCases("detection", CASES.boxes);
    expect(accuracies(result)).toEqual(near(CASES.boxes.map(({ iou }) => iou)));
  });

  it("count a box as found only above each threshold", async () => {
    const cases = [5, 5.5, 6.5, 7.5, 9, 0].map((right) => ({ truth: [0, 0, 10, 10], answer: [0, 0, right, 10] }));
    const { metrics } = await scoredCases("detection", cases);
    expect(metrics).toMatchObject({ "iou@0.5": 4 / 6, "iou@0.6": 3 / 6, "iou@0.7": 2 / 6, "iou@0.8": 1 / 6 });
  });

  it("give SciPy's and NumPy's distances between paths, and leave unparsed answers out of the means", async () => {
    const result = await scoredCases("trajectory", [...CASES.paths, { ...CASES.paths[0], answer: "left" }]);
    expect(accuracies(result)).toEqual(near([...CASES.paths.map(({ terms, start }) => terms + start), 0]));
    for (const name of ["frechet", "hausdorff", "rmse", "endpoint"]) {
      expect(result.metrics[name]).toBeCloseTo(mean(CASES.paths.map(({ pixels }) => pixels[name])), 9);
    }
    expect(result.metrics.unparsed).toBe(1 / 21);
    const withoutStart = await scoredCases("trajectory", CASES.paths, { trajectoryStart: false });
    expect(accuracies(withoutStart)).toEqual(near(CASES.paths.map(({ terms }) => terms)));
  });

  it("report the share of points in their masks, at the threshold that is set", async () => {
    const rows = Array(4).fill({ mask: stored("heat.png") });
    const points = ["[25, 10]", "[33, 10]", "[2, 2]", "here"].map(saying);
    expect((await scored("demand", rows, points)).metrics.success_rate).toBe(0.25);
    expect((await scored("demand", rows, points, { maskThreshold: 0.2 })).metrics.success_rate).toBe(0.5);
  });

  it("give ANLS", async () => {
    const cases = [
      [["Coca Cola"], " COCA \n cola ", 1],
      [["pepsi", "coca cola"], "cocacola", 8 / 9],
      ["abcd", "abxy", 0.5],
      ["abcde", "abxyz", 0],
      ["abc", `x${" ".repeat(500)}y`, 0],
      ["😀😀😀a", "😀😀😁a", 0.75],
      ["ab", "ab😁😁", 0.5],
      [1990, "1990", 1],
      ["[1]", "[1]", 1],
      ["a", "", 0],
    ];
    const result = await scoredCases(
      "ocr-vqa",
      cases.map(([truth, answer]) => ({ truth, answer })),
    );
    expect(accuracies(result)).toEqual(near(cases.map((one) => one[2])));
    expect(result.metrics.anls).toBeCloseTo(mean(cases.map((one) => one[2])), 9);
  });

  it.each([
    ["detection", saying(" [ 10.0,10, +30, 20 ]\n"), 1, 1],
    ["detection", saying("[30, 20, 10, 10]"), 1, 0],
    ["detection", saying('{"bbox_2d": [10, 10, 30, 20]}'), 0, 1],
    ["detection", `${saying("[0, 0, 1, 1]")}<answer>[10, 10, 30, 20]</answer>`, 0, 1],
    ["detection", saying("[10, 10, 30, 20] or [0, 0, 5, 5]"), 0, 0],
    ["detection", saying("(10, 10, 30, 20)"), 0, 0],
    ["detection", saying("[10, 10, 30]"), 0, 0],
    ["detection", "<think>[10, 10, 30, 20]</think>[10, 10, 30, 20]", 0, 0],
    ["affordance", saying("[20, 4]"), 1, 1],
    ["affordance", saying("[19.99, 4]"), 1, 0],
    ["affordance", saying("[19, 34]"), 1, 0],
    ["affordance", saying("[22, 6] #"), 0, 1],
    ["affordance", saying("[22, 6], [5, 5]"), 0, 0],
    ["trajectory", saying("[[4, 3],\n [20, 15]]"), 1, 5],
    ["trajectory", saying("[4, 3], [20, 15]"), 0, 5],
    ["trajectory", saying("[[4, 3], #, [20, 15]]"), 0, 5],
    ["trajectory", saying("[4, 3, 20, 15]"), 0, 0],
    ["trajectory", saying("[]"), 0, 0],
    ["trajectory", saying(Array(1001).fill([4, 3])), 0, 0],
    ["ocr-vqa", "<answer>coca cola</answer>", 0, 1],
    ["ocr-vqa", saying(" "), 0, 0],
  ])("of %s read response %#", async (task, completion, format, accuracy) => {
    const [{ rewards }] = await scoresOf(task, [withImage(LABELS[task])], [completion]);
    expect(rewards).toEqual({ format, accuracy });
  });

  it.each(NAMES)("of %s are finite for whatever a model writes, and so are its marks", async (name) => {
    const [{ row, task }] = await checked(name, LABELS[name]);
    const number = fc.oneof(fc.double(), fc.integer(), fc.constantFrom("999999999999", "-0", "1e400", ".", "٣"));
    const list = fc.array(number, { maxLength: 5 }).map((values) => `[${values}]`);
    const piece = fc.oneof(list, list, fc.string({ unit: "binary" }), fc.constantFrom("[", "]", ",", "</answer>"));
    const answers = fc.sample(fc.array(piece, { maxLength: 3 }), { seed: 4, numRuns: 300 }).map((all) => all.join(""));
    const floods = ["[", "[1,", "[1, 2]", "9", " ", "<answer>", "[1 "].map((unit) => `[${unit.repeat(2e5)}]`);
    for (const answer of [...answers, ...floods]) {
      const sample = {
        row,
        images: [SIZE],
        completion: moveCoordinates(saying(answer), { width: 1, height: 1 }, SIZE),
      };
      const [format, accuracy] = await Promise.all(Object.values(task.task.rewards).map((reward) => reward(sample)));
      expect(typeof format === "boolean" && accuracy >= 0 && accuracy <= 5, answer.slice(0, 80)).toBe(true);
      const marks = (await task.task.marks?.(sample)) ?? [];
      expect(marks.flatMap(({ points }) => points.flat()).every(Number.isFinite)).toBe(true);
    }
  });
});

it.each(NAMES)("the recipe for %s prefers a checkpoint with right answers", async (name) => {
  const { task, metricForBestModel, greaterIsBetter } = parseSettings(
    "train",
    readRecipe(`recipes/${name}.yaml`, "train"),
  );
  const [{ row, task: loaded }] = await checked(task, LABELS[name]);
  const completions = [await loaded.task.demonstration(row), saying(name === "detection" ? [0, 0, 2, 2] : [2, 2])];
  const [right, wrong] = await Promise.all(completions.map((one) => scored(task, [LABELS[name]], [one])));
  const gain = right.metrics[metricForBestModel] - wrong.metrics[metricForBestModel];
  expect(Math.sign(gain)).toBe(greaterIsBetter ? 1 : -1);
});

describe("rows", () => {
  it.each([
    ["detection", { answer: [30, 10, 10, 20] }, /empty or reversed/],
    ["detection", { answer: [0.1, 0.2, 0.5, 0.6] }, /shares of the image's sides/],
    ["detection", { answer: [100, 10, 130, 20] }, /outside the image, which is 40×30/],
    ["detection", { answer: "the cup" }, /must be a box/],
    ["detection", { ...LABELS.detection, image: "" }, /"image" is empty/],
    ["detection", { ...LABELS.detection, image: "absent.jpg" }, /absent.jpg does not exist/],
    ["trajectory", { answer: [1, 2, 3, 4] }, /list of points/],
    ["trajectory", { answer: Array(1001).fill([4, 3]) }, /limit of 1000/],
    ["ocr-vqa", { answers: [] }, /some text/],
    ["ocr-vqa", { answers: null }, /"answers" is null/],
    ["ocr-vqa", { answers: "['a' 'b']" }, /commas between/],
    ["ocr-vqa", { answer: "['a' 'b']" }, /commas between/],
    ["ocr-vqa", { answer: "<answer>15</answer>" }, /no response could match/],
    ["ocr-vqa", { answers: ["a".repeat(2001)] }, /over the limit/],
  ])("of %s are refused with the cause (%#)", async (task, labels, message) => {
    await expect(checked(task, labels)).rejects.toThrow(message);
  });

  it("of ocr-vqa may hold a list of texts in `answer`, where other brackets are text", async () => {
    const cases = [
      { truth: '["15"]', answer: "15" },
      { truth: "['a', 'b']", answer: "b" },
      { truth: "[1, 2]", answer: "[1, 2]" },
    ];
    expect(accuracies(await scoredCases("ocr-vqa", cases))).toEqual([1, 1, 1]);
  });

  it("come from a table whose lists are text, and mix tasks", async () => {
    const cells = [
      ["detection", "(10, 10, 30, 20)", "", ""],
      ["trajectory-sharerobot", "[[4, 3], [20, 15]]", "", ""],
      ["ocr-vqa", "", "['x', 'it\\'s']", ""],
      ["demand", "", "", "[[2, 20, 10, 20, 10, 28]]"],
    ].map((row) => `${stored("photo.jpg")},Where?,"${row.join('","')}"\n`);
    const data = file("rows.csv", `Image,Question,question_type,Answer,answers,Mask\n${cells.join("")}`);
    const answers = ["[10, 10, 30, 20]", "[[4, 3], [20, 15]]", "It's", "[9, 21]"].map(saying);
    expect(accuracies(await scored(undefined, data, answers))).toEqual([1, 5, 1, 1]);
  });

  it("come from ShareRobot, whose images lie in a folder beside its files", async () => {
    const folder = folderOf({ "images/bridge#episode_1/frame_0.png": "grey.png" });
    const row = { id: 1, image_path: "bridge#episode_1/frame_0.png", instruction: "reach for the cup" };
    const paths = saved(folder, "t.json", [
      { ...row, trajectory: LABELS.trajectory.answer },
      { ...row, points: [[9, 9]] },
    ]);
    const boxes = saved(folder, "a.json", [{ ...row, affordance: { x: 10, y: 5, width: 4, height: 2.5 } }]);
    expect(accuracies(await scored("trajectory", paths, ["[[4,3],[20,15]]", "[[9,9]]"].map(saying)))).toEqual([5, 5]);
    expect(accuracies(await scored("detection", boxes, [saying([10, 5, 14, 7.5])]))).toEqual([1]);
    expect(accuracies(await scored("affordance", boxes, [saying([13, 6])]))).toEqual([1]);
  });

  it("come from the DocVQA family, as files and as Parquet", async () => {
    const folder = folderOf({ "documents/a.png": "grey.png" });
    const data = ["image", "image_local_name", "file_path"].map((key) => {
      return { [key]: "documents/a.png", question: "Who?", answers: ["Teal"] };
    });
    const official = saved(folder, "val.json", { dataset_name: "docvqa", data });
    expect(accuracies(await scored("ocr-vqa", official, Array(3).fill(saying("teal"))))).toEqual([1, 1, 1]);
    expect(accuracies(await scored("ocr-vqa", stored("structs.parquet"), [saying("blue-green")]))).toEqual([1]);
  });

  it("come from the folders of UMD and AGD20K", async () => {
    const folder = folderOf({
      "tools/mug_01/mug_01_00000001_rgb.jpg": "photo.jpg",
      "tools/mug_01/mug_01_00000001_label.mat": "labels-compressed.mat",
      "tools/mug_01/mug_01_00000001_label_rank.mat": "logical.mat",
      "testset/GT/drink_with/wine_glass/wine_glass_000001.png": "heat.png",
      "testset/egocentric/drink_with/wine_glass/wine_glass_000001.jpg": "photo.jpg",
    });
    const rows = [];
    for await (const { data } of affordanceRows(folder)) rows.push(data);
    expect(rows.map(({ question }) => question)).toEqual([
      "Which part of the wine glass is used for this action: drink with?",
      "Which part of the mug is for grasping?",
      "Which part of the mug is for wrapping a hand around?",
    ]);
    const points = ["[25, 10]", "[22, 24]", "[5, 24]"].map(saying);
    expect(accuracies(await scored("affordance", saved(folder, "rows.json", rows), points))).toEqual([1, 1, 1]);
    expect(affordanceRows(stored(""))).toBeUndefined();
  });
});

describe("COCO's instance files", () => {
  const instance = (category_id, [x, y, w, h], more) => {
    return { image_id: 9, category_id, bbox: [x, y, w, h], segmentation: [[x, y, x + w, y, x, y + h]], ...more };
  };
  const crowd = { iscrowd: 1, segmentation: { size: [30, 40], counts: [1140, 60] } };
  const coco = {
    images: [{ id: 9, file_name: "a.jpg", ...SIZE }],
    categories: ["dog", "cup", "sheep"].map((name, i) => ({ id: i + 1, name })),
    annotations: [
      instance(1, [0, 0, 10, 10]),
      instance(2, [5, 20, 8, 4], { segmentation: [] }),
      instance(1, [20, 10, 10, 10]),
      instance(1, [38, 0, 2, 30], crowd),
      instance(2, [3, 3, 0, 5]),
      instance(3, [38, 0, 2, 30], crowd),
    ],
  };
  function laidOut(image, labels, content = coco) {
    const folder = folderOf({ [image]: "photo.jpg", [join(dirname(labels), "other")]: "photo.jpg" });
    return saved(folder, labels, content);
  }

  it.each([
    ["val2017/a.jpg", "annotations/instances_val2017.json"],
    ["images/val2017/a.jpg", "annotations/instances_val2017.json"],
    ["images/a.jpg", "instances.json"],
    ["train/a.jpg", "train/_annotations.coco.json"],
    ["data/a.jpg", "labels.json"],
  ])("find %s from %s", async (image, labels) => {
    const rows = await checked("detection", laidOut(image, labels));
    expect(rows.map(({ row }) => row.question)).toEqual(["Find any one dog.", "Find the cup."]);
  });

  it("accept any instance, and a point on a crowd but not its box", async () => {
    const data = laidOut("a.jpg", "labels.json");
    const on = async (task, row, answers) => {
      const predictions = dataFile(answers.map((answer) => ({ row, completion: saying(answer) })));
      return accuracies(await score({ task, data, predictions }));
    };
    expect(await on("detection", 0, ["[0,0,10,10]", "[20,10,30,20]", "[38,0,40,30]"])).toEqual([1, 1, 0]);
    expect(await on("affordance", 0, ["[1,1]", "[21,11]", "[39,5]", "[9,9]"])).toEqual([1, 1, 1, 0]);
    expect(await on("affordance", 1, ["[12,23]", "[13,23]"])).toEqual([1, 0]);
  });

  it.each([
    [{ images: [{ id: 9, file_name: "a.jpg", width: 30, height: 40 }] }, /image 9, dog: .*30×40.*EXIF/],
    [{ images: [{ id: 8, file_name: "a.jpg" }] }, /annotation 0: no image has the id 9/],
    [{ categories: [] }, /annotation 0: no category has the id 1/],
    [{ annotations: [{ image_id: 9, category_id: 1 }] }, /annotation 0.*bbox/s],
  ])("are refused with the cause (%#)", async (change, message) => {
    await expect(checked("detection", laidOut("a.jpg", "labels.json", { ...coco, ...change }))).rejects.toThrow(
      message,
    );
  });

  it.skipIf(!DATA).each(["detection", "affordance"])(
    "give %s gold answers that score 1 from any frame",
    async (name) => {
      const data = join(DATA, "coco-val2017/instances.json");
      const rows = await checked(name, data);
      const { annotations } = JSON.parse(readFileSync(data, "utf8"));
      expect(rows).toHaveLength(new Set(annotations.map((one) => `${one.image_id} ${one.category_id}`)).size);
      const gold = await Promise.all(rows.map(({ task, row }) => task.task.demonstration(row)));
      const via = (frame, decimals) =>
        gold.map((text, i) => {
          const [size] = rows[i].images;
          return moveCoordinates(moveCoordinates(text, size, frame, decimals), frame, size);
        });
      expect((await scored(name, data, gold)).metrics).toMatchObject({ accuracy: 1, format: 1 });
      for (const frame of [
        { width: 644, height: 476 },
        { width: 1000, height: 1000 },
      ]) {
        expect(Math.min(...accuracies(await scored(name, data, via(frame, 6))))).toBeCloseTo(1, 5);
        // A model writes whole numbers, which moves each side of a box by up to half a pixel.
        const { metrics } = await scored(name, data, via(frame, 0));
        expect(metrics["iou@0.8"] ?? metrics.success_rate).toBe(1);
      }
    },
  );
});

describe("generated scenes", () => {
  const COLOURS = {
    red: "230,25,25",
    green: "20,180,40",
    blue: "30,60,240",
    yellow: "250,220,0",
    white: "255,255,255",
  };
  function pixelsIn(scene, colour) {
    const { data, width, height } = sceneDrawing(scene).draw();
    const all = range(width * height).filter((i) => data.subarray(3 * i, 3 * i + 3).join() === COLOURS[colour]);
    return all.map((i) => [i % width, Math.floor(i / width)]);
  }
  function boxOf(pixels) {
    const [xs, ys] = [0, 1].map((axis) => pixels.map((pixel) => pixel[axis]));
    return [Math.min(...xs), Math.min(...ys), Math.max(...xs) + 1, Math.max(...ys) + 1];
  }
  const rowsFor = (name, settings, ...which) => IMAGE_TASKS[name]({ ...DEFAULTS, ...settings }).generate(...which);

  it.each(NAMES)("of %s follow the seed, and never put a test picture into training", (name) => {
    const settings = { scenes: 3000, sceneSize: 56 };
    const test = rowsFor(name, settings, "test", 0);
    const [first, second] = [0, 1].map((seed) => rowsFor(name, settings, "train", seed));
    expect([test.length, first.length]).toEqual([300, 3000]);
    expect(rowsFor(name, settings, "test", 5)).toEqual(test);
    expect(rowsFor(name, { ...settings, scenes: 10 }, "train", 0)).toEqual(first.slice(0, 10));
    expect(second[0]).not.toEqual(first[0]);
    const keyOf = ({ image }) => String(image.shapes.map((shape) => JSON.stringify(shape)).sort());
    const seen = new Set([...first, ...second].map(keyOf));
    expect(seen.size).toBeGreaterThan(5900);
    expect(test.filter((row) => seen.has(keyOf(row)))).toEqual([]);
  });

  it.each(NAMES)("of %s have demonstrations with the full reward, at any size", async (name) => {
    for (const settings of [{ sceneSize: 56 }, { sceneSize: 79, think: false }, { sceneSize: 500 }]) {
      const task = IMAGE_TASKS[name]({ ...DEFAULTS, ...settings });
      const rows = task.generate("test", 0).map((data) => task.read(data, "."));
      const completions = await Promise.all(rows.slice(0, 12).map(task.demonstration));
      const { metrics } = await scored(name, undefined, completions, settings);
      expect(metrics).toMatchObject({ format: 1, accuracy: name === "trajectory" ? 5 : 1 });
      expect(completions.join("")).not.toMatch(/<think>[^<]*\d/);
      expect(task.prompt(rows[0])).not.toMatch(/\b\d/);
      expect(task.prompt(rows[0]).includes("<think>")).toBe(settings.think ?? true);
    }
  });

  it.each([56, 75])("of side %i have labels that their pixels bear out", (sceneSize) => {
    const made = (name) => rowsFor(name, { sceneSize }, "train", 3);
    const named = ({ image, question }) =>
      question.match(/red|green|blue|yellow/g).map((colour) => pixelsIn(image, colour));
    for (const row of made("detection")) {
      const [pixels] = named(row);
      const share = { square: 1, circle: Math.PI / 4, triangle: 0.5 }[row.question.match(/(\w+)\.$/)[1]];
      expect(boxOf(pixels)).toEqual(row.answer);
      expect(pixels.length / (row.answer[2] - row.answer[0]) ** 2).toBeCloseTo(share, 1 - Math.log10(2));
    }
    for (const row of made("trajectory")) {
      const centres = named(row).map((pixels) => [0, 1].map((i) => (boxOf(pixels)[i] + boxOf(pixels)[i + 2]) / 2));
      expect([row.answer[0], row.answer[2]]).toEqual(centres);
    }
    for (const { image, mask, question } of [...made("affordance"), ...made("demand")]) {
      const { data } = sceneDrawing(image).draw();
      const under = new Set(pixelsIn(mask, "white").map(([x, y]) => data[3 * (y * sceneSize + x)]));
      // By their red: 128 is the background, and 130 is the brown of handles and chairs.
      expect([under.size > 0, under.has(128), under.has(130)]).toEqual([true, false, /grasp|sit|stand/.test(question)]);
    }
    for (const row of made("ocr-vqa")) {
      const [x1, y1, x2, y2] = boxOf(named(row)[0]);
      const on = row.image.shapes.filter(({ box }) => box[0] > x1 && box[1] > y1 && box[2] < x2 && box[3] < y2);
      expect([on.map(({ kind }) => kind).join("")]).toEqual(row.answers);
    }
  });
});

describe("marks", () => {
  const blank = { ...SIZE, data: new Uint8Array(3 * 40 * 30).fill(99) };
  async function drawn(marks) {
    const data = await sharp(await drawMarks(blank, marks))
      .raw()
      .toBuffer();
    expect(data).toHaveLength(blank.data.length);
    const roles = Object.keys(MARK_COLOURS);
    return (x, y) => roles.find((role) => MARK_COLOURS[role].every((value, i) => data[3 * (40 * y + x) + i] === value));
  }

  it.each([
    ["detection", [2, 2, 8, 28], { truth: [20, 10], answer: [8, 15] }],
    ["trajectory", "[[0, 25], [999999999999, 25]]", { truth: [12, 9], answer: [35, 25] }],
    ["affordance", [30, 8], { truth: [20, 20], success: [30, 8] }],
    ["demand", [8, 8], { truth: [23, 26], failure: [8, 8] }],
  ])("of %s show the truth and the answer where they are", async (name, answer, places) => {
    const [{ row, task }] = await checked(name, LABELS[name]);
    const roleAt = await drawn(await task.task.marks({ row, images: [SIZE], completion: saying(answer) }));
    for (const [role, place] of Object.entries(places)) expect(roleAt(...place)).toBe(role);
    expect(roleAt(23, 19)).toBe(name === "detection" ? "truth" : undefined);
    expect(new Set(blank.data)).toEqual(new Set([99]));
  });

  it("take any coordinates", async () => {
    const number = fc.oneof(fc.double(), fc.integer({ min: -5, max: 45 }), fc.constantFrom(1.7e308, -1.7e308));
    const shape = fc.constantFrom("box", "points", "path", "outline");
    const mark = fc.record({ shape, points: fc.array(fc.tuple(number, number)), role: fc.constant("answer") });
    await drawn(fc.sample(mark, { seed: 5, numRuns: 500 }));
  });
});
