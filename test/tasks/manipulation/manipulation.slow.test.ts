import { basename, dirname, join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseSettings } from "../../../src/config/options.js";
import { readRecipe } from "../../../src/config/recipe.js";
import { score } from "../../../src/index.js";
import { manipulation } from "../../../src/tasks/manipulation/manipulation.js";
import { KINDS, SEEN_KINDS } from "../../../src/tasks/manipulation/objects/kinds.js";
import { mean, range } from "../../../src/util/numbers.js";
import { dataFile, scratch } from "../../support/files.js";
import { CUPBOARD, FROM_FRONT, pixelOf, pullAt, single, slab, tree, urdfFile, viewOf } from "../../support/objects.js";
import { rowsOf, scoresOf } from "../../support/tasks.js";

const taskWith = (options = {}) => manipulation({ think: true, scenes: 70, sceneSize: 112, ...options });
const said = (answer) => `<think>The door.</think><answer>${answer}</answer>`;
const [DOOR, FRAME] = [
  [0.02, 0.1, -0.1],
  [0, 0, -0.38],
].map((point) => JSON.stringify(pixelOf(point).map(Math.round)));
const cupboard = (fields = {}) => ({ urdf: urdfFile(CUPBOARD), camera: FROM_FRONT, ...fields });
const pointIn = (text) => JSON.parse(/\[.*\]/.exec(text)[0]);
/** It slides up and down, and no camera at its height sees its top. */
const LIFT = single(slab("0.4 0.4 0.4"), "prismatic", { axis: "0 0 1" });

describe("the manipulation task", () => {
  it("rewards format × success", async () => {
    const cases = [
      [said(DOOR), 1, 1],
      [said(` ${DOOR.replace(",", ".5 , ")}\n`), 1, 1],
      [said(FRAME), 1, 0],
      [said("[2, 2]"), 1, 0],
      [said("[-190, 999999999999]"), 1, 0],
      [`<answer>${DOOR}</answer>`, 0, 1],
      [said(`at ${DOOR}`), 0, 1],
      [said(`${DOOR} ${FRAME}`), 0, 0],
      [said(DOOR.replace("]", ", 1, 1]")), 0, 0],
      [`<think>${DOOR}</think><answer></answer>`, 0, 0],
      [said("[".repeat(1e5)), 0, 0],
    ];
    expect(
      await scoresOf(
        "manipulation",
        [cupboard()],
        cases.map(([text]) => text),
      ),
    ).toEqual(
      cases.map(([, format, accuracy]) => ({ row: 0, reward: format * accuracy, rewards: { format, accuracy } })),
    );
    const [bare] = await scoresOf("manipulation", [cupboard()], [`<answer>${DOOR}</answer>`], { think: false });
    expect(bare.reward).toBe(1);
  });

  it("gives any answer 0 or 1", async () => {
    const answers = fc.oneof(
      fc.string(),
      fc.array(fc.oneof(fc.double(), fc.nat(400)), { maxLength: 3 }).map((list) => `[${list}]`),
    );
    const scores = await scoresOf(
      "manipulation",
      [cupboard()],
      fc.sample(answers, { seed: 1, numRuns: 300 }).map(said),
    );
    expect(scores.filter(({ reward }) => reward !== 0 && reward !== 1)).toEqual([]);
  });

  it("reports seen and unseen objects, and counts a miss as a failure", async () => {
    const answers = [DOOR, "[2, 2]", DOOR, "none", FRAME, "[400, 0]", DOOR];
    const splits = ["seen", "Seen", "unseen", "unseen", "unseen", "unseen", undefined];
    const { metrics } = await score({
      task: "manipulation",
      data: dataFile(splits.map((split) => cupboard({ split }))),
      predictions: dataFile(answers.map((answer, row) => ({ row, completion: said(answer) }))),
    });
    expect(metrics).toMatchObject({ success_rate: 3 / 7, success_rate_seen: 0.5, success_rate_unseen: 0.25 });
  });

  it("marks a point by its outcome", () => {
    const marks = (answer, accuracy) => taskWith().marks({ completion: said(answer), rewards: { accuracy } });
    expect(marks("[3, 4]", 1)).toEqual([{ shape: "points", points: [[3, 4]], role: "success" }]);
    expect(marks("[3, 4]", 0)).toMatchObject([{ role: "failure" }]);
    expect(marks("here", 0)).toEqual([]);
  });

  it("reads a table as it reads JSON Lines, with paths from the data file", async () => {
    const row = {
      urdf: "objects/o.urdf",
      question: "Open it.",
      camera: FROM_FRONT,
      size: 56,
      joints: { drawer: 0.1 },
      scale: 1.5,
    };
    const quoted = (value) => `"${JSON.stringify(value).replaceAll('"', '""')}"`;
    const folder = tree({
      "objects/o.urdf": CUPBOARD,
      "rows.jsonl": JSON.stringify({ ...row, joints: { drawer: 0.1, other: null }, kind: "mine", split: null }),
      "rows.csv": `URDF,Question,Camera,Size,Joints,Scale,Split\nobjects\\o.urdf,Open it.,${quoted(row.camera)},56,${quoted(row.joints)},1.5,\n`,
    });
    const [[json], [csv]] = await Promise.all(
      ["rows.jsonl", "rows.csv"].map((name) => rowsOf(join(folder, name), { task: "manipulation" })),
    );
    expect(csv.row).toEqual(json.row);
    expect(json.messages).toMatchObject([{ role: "system" }, { content: expect.stringMatching(/^Open it\.\D*$/) }]);
    expect(await json.images[0].draw()).toEqual(viewOf({ ...row, urdf: join(folder, row.urdf) }).picture());
  });

  it.each([
    [{ urdf: "gone.urdf" }, /line 1: .*gone.urdf: there is no such file/],
    [{ urdf: undefined }, /no "urdf"/],
    [{ camera: undefined }, /no "camera"/],
    [{ camera: { ...FROM_FRONT, target: [5, 0, 0] } }, /no pull that was tried succeeds/],
    [{ camera: { ...FROM_FRONT, position: [-2.5, 0, 0] } }, /no pull that was tried succeeds/],
    [{ camera: { ...FROM_FRONT, fovy: 40 } }, /fovy/],
    [{ camera: { ...FROM_FRONT, fov: 0.6 } }, /camera.fov/],
    [{ camera: { position: [1, 1, 1], target: [1, 1, 1] } }, /must differ/],
    [{ size: 1e6 }, /size/],
    [{ joints: { door: 1 } }, /"door" is none of the joints.*drawer, right, left/],
    [{ joints: { left: 30 } }, /from -1.57 to 0, not to 30/],
    [{ scale: 100 }, /smaller "scale"/],
    [{ urdf: undefined, kind: "bin", joints: { door: 0 } }, /bin 0: .*lid_0/],
  ])("refuses %j before a model loads", async (fields, message) => {
    await expect(rowsOf(dataFile([cupboard(fields)]), { task: "manipulation" })).rejects.toThrow(message);
  });

  it("has no demonstration where no pull succeeds", async () => {
    const task = taskWith();
    const row = task.read({ urdf: urdfFile(LIFT), camera: FROM_FRONT, size: 28 }, ".");
    await expect(task.demonstration(row)).rejects.toThrow(/no pull that was tried succeeds/);
  });

  it("demonstrates an oblique pull where nothing better exists", async () => {
    const task = taskWith({ think: false });
    const data = {
      urdf: urdfFile(single(slab("0.02 0.4 0.4"), "prismatic", { axis: "0.4 0 0.9" })),
      camera: FROM_FRONT,
      size: 56,
    };
    const text = await task.demonstration(task.read(data, "."));
    expect(text).toMatch(/^<answer>/);
    expect((await pullAt(viewOf(data), pointIn(text))).success).toBe(true);
  });

  it("has a valid recipe", () => {
    expect(parseSettings("train", readRecipe("recipes/manipulation.yaml", "train"))).toMatchObject({
      task: "manipulation",
      thoughts: 4,
      answers: 4,
    });
  });
});

describe("generated scenes", () => {
  const task = taskWith();
  const [train, test] = [task.generate("train", 0), task.generate("test", 0)];

  function anglesOf({
    camera: {
      position: [x, y, z],
      roll = 0,
    },
  }) {
    return {
      distance: Math.hypot(x, y, z),
      azimuth: Math.abs(Math.atan2(y, -x)) / Math.PI,
      up: (Math.atan2(z, Math.hypot(x, y)) * 180) / Math.PI,
      roll: Math.abs(roll),
    };
  }

  it("follow the seed, and keep test objects and unseen kinds out of training", () => {
    expect(train).toHaveLength(70);
    expect(JSON.parse(JSON.stringify(train))).toEqual(taskWith().generate("train", 0));
    expect(task.generate("train", 1)).not.toEqual(train);
    expect(task.generate("test", 1)).toEqual(test);
    const many = taskWith({ scenes: 20_000 }).generate("train", 3);
    expect(new Set(many.map(({ kind }) => kind))).toEqual(new Set(SEEN_KINDS));
    const tested = new Set(test.map(({ number }) => number));
    expect([tested.size, many.filter(({ number }) => tested.has(number))]).toEqual([300, []]);
    expect(new Set(test.filter(({ split }) => split === "unseen").map(({ kind }) => kind))).toEqual(
      new Set(["oven", "desk", "washer"]),
    );
    expect(new Set(test.map(({ kind }) => kind)).size).toBe(KINDS.length);
  });

  it("place cameras as ManipLLM does, and turn them for testing", () => {
    const isUsual = ({ distance, azimuth, up }) =>
      Math.abs(distance - 5) < 0.501 && azimuth < 0.301 && Math.abs(up - 45) < 15.01;
    expect(train.map(anglesOf).filter((angles) => !isUsual(angles) || angles.roll)).toEqual([]);
    expect(test.map(anglesOf).filter(({ roll }) => roll < 0.2 || roll > 0.6)).toEqual([]);
    expect(mean(test.map((row) => +isUsual(anglesOf(row))))).toBeLessThan(0.5);
  });

  it("show the object in pictures that differ", () => {
    const pictures = [...train, ...test].map((row) => Buffer.from(viewOf(row).picture().data).toString("base64"));
    expect(new Set(pictures).size).toBe(370);
  });

  it("each have a demonstration, which nearly always succeeds a pixel to either side too", async () => {
    const nearby = [];
    for (const [i, data] of [...train, ...test].entries()) {
      const [row, view] = [task.read(data, "."), viewOf(data)];
      const text = await task.demonstration(row);
      expect(text).toMatch(
        /^<think>(Hinged|Sliding) part, (top|middle|bottom) (left|centre|right)\.<\/think><answer>\[\d+, \d+\]<\/answer>$/,
      );
      const [x, y] = pointIn(text);
      expect((await pullAt(view, [x, y])).success).toBe(true);
      nearby.push(+(await pullAt(view, [x + (i % 2 ? 1 : -1), y + (i % 4 < 2 ? 1 : -1)])).success);
      if (i < 5) expect(await taskWith().demonstration(row)).toBe(text);
    }
    expect(mean(nearby)).toBeGreaterThan(0.97);
  });

  it("are solved by no fixed pixel more than a tenth of the time", async () => {
    const successAt = async (point) => {
      const predictions = dataFile(range(300).map((row) => ({ row, completion: said(`[${point}]`) })));
      return (await score({ task: "manipulation", sceneSize: 112, predictions })).metrics.success_rate;
    };
    // bench/simulator.ts tries a whole grid.
    for (const point of ["56, 56", "36, 66", "76, 46"]) expect(await successAt(point)).toBeLessThanOrEqual(0.1);
  });

  it("are rarely solved by a random pixel", async () => {
    const points = fc.sample(fc.noBias(fc.tuple(fc.nat(111), fc.nat(111))), { seed: 1, numRuns: 900 });
    const predictions = dataFile(
      points.map((point, i) => ({ row: Math.floor(i / 3), completion: said(`[${point}]`) })),
    );
    const { metrics } = await score({ task: "manipulation", sceneSize: 112, predictions });
    expect(metrics.success_rate).toBeGreaterThan(0.01);
    expect(metrics.success_rate).toBeLessThan(0.1);
  });
});

describe("scenes of a folder", () => {
  const drawer = (side = 1) =>
    single(slab(`${side} ${side} ${side}`, "3 0 0"), "prismatic", { axis: "-1 0 0", limits: [0, side / 2] });
  const partnet = (categories) =>
    tree(
      Object.fromEntries(
        categories.flatMap((model_cat, id) => [
          [`${id}/mobility.urdf`, drawer()],
          [`${id}/mobility_fixed.urdf`, "damaged"],
          [`${id}/meta.json`, JSON.stringify({ model_cat })],
        ]),
      ),
    );
  const idsOf = (rows) => [...new Set(rows.map(({ urdf, split = "" }) => basename(dirname(urdf)) + split))].sort();

  it("hold out PartNet-Mobility's unseen categories, and some objects of the seen ones", () => {
    const task = taskWith({ urdfs: partnet(["Box", "Box", "Box", "Oven", "Safe", "Safe"]) });
    const [train, test] = [task.generate("train", 0), task.generate("test", 0)];
    expect([train.length, idsOf(train)]).toEqual([70, ["0", "2", "4"]]);
    expect([test.length, idsOf(test)]).toEqual([300, ["1seen", "3unseen", "5seen"]]);
    expect(task.generate("train", 0)).toEqual(train);
    expect(task.generate("test", 5)).toEqual(test);
    expect(train.filter(({ camera }) => camera.position[0] > camera.target[0])).toEqual([]);
  });

  it("hold out every third of other categories", () => {
    const task = taskWith({ urdfs: partnet(["a", "b", "c", "d"]) });
    expect(idsOf(task.generate("test", 0))).toEqual(["0seen", "1seen", "2unseen", "3seen"]);
  });

  it("face each object, scale it, and leave out one that no pull moves", async () => {
    // Its top is the only face that moves along its normal, and a roof hides that.
    const lift = LIFT.replace('<link name="base">', `<link name="base">${slab("0.42 0.42 0.3", "0 0 0.3")}`);
    const urdfs = tree({
      "a/cupboard.urdf": CUPBOARD,
      "a/._cupboard.urdf": "\0",
      "b/lift.urdf": lift,
      "c/unseen.urdf": CUPBOARD,
      "d/millimetres.URDF": drawer(500),
    });
    const rows = await rowsOf(undefined, { task: "manipulation", urdfs, scenes: 20, sceneSize: 56, seed: 0 });
    expect([rows.length, idsOf(rows.map(({ data }) => data))]).toEqual([20, ["a", "d"]]);
    for (const { data, row, task } of rows) {
      const isCupboard = data.urdf.endsWith("cupboard.urdf");
      expect(data.scale).toBe(isCupboard ? 1.75 : 0.0028);
      if (isCupboard) expect(data.camera.position[0]).toBeGreaterThan(0);
      expect((await pullAt(viewOf(data), pointIn(await task.task.demonstration(row)))).success).toBe(true);
    }
    expect(() => taskWith({ urdfs: join(urdfs, "b") }).generate("train", 0)).toThrow(
      /No train object in .*shows a part/,
    );
  });

  it("name a folder that is missing or empty, and a bad file", () => {
    const generate = (urdfs) => () => taskWith({ urdfs }).generate("train", 0);
    expect(generate(scratch("gone"))).toThrow(/Cannot read the folder .*gone/);
    expect(generate(scratch())).toThrow(/holds no .urdf/);
    expect(generate(tree({ "rigid.urdf": single(slab("1 1 1"), "fixed") }))).toThrow(
      /rigid.urdf: it has no movable joint/,
    );
  });
});
