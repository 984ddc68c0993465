import { join } from "node:path";
import loadMujoco from "@mujoco/mujoco";
import { describe, expect, it } from "vitest";
import { KINDS } from "../../../src/tasks/manipulation/objects/kinds.js";
import { BASE } from "../../../src/tasks/manipulation/simulator/object.js";
import { pull } from "../../../src/tasks/manipulation/simulator/physics.js";
import { range } from "../../../src/util/numbers.js";
import {
  CUPBOARD,
  colourAt,
  FROM_FRONT,
  joint,
  link,
  pixelOf,
  pullAt,
  robot,
  single,
  slab,
  urdfFile,
  viewOf,
  visual,
} from "../../support/objects.js";

const CENTRE = [168, 168];
const PLATE = slab("0.02 0.4 0.4");
const pullOn = (text, point = CENTRE, fields = {}) => pullAt(viewOf({ urdf: urdfFile(text), ...fields }), point);
const grid = (size, step) => range(size / step).flatMap((y) => range(size / step).map((x) => [x * step, y * step]));
const close = (values, digits) => values.map((value) => expect.closeTo(value, digits));

describe("the camera", () => {
  it("sees what MuJoCo's own URDF reader and rays see", async () => {
    const inertial = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>';
    const text = robot(
      link("base", slab("0.3 0.5 0.2", "0 0.1 -0.3", "0.3 -0.2 0.5")),
      link("arm", inertial, slab("0.1 0.6 0.2", "0 0.2 0.1", "-0.4 0.7 0.2")),
      link("tip", inertial, slab("0.3 0.2 0.3", "0.1 0 0")),
      joint("turn", "revolute", "base", "arm", {
        xyz: "0.1 -0.2 0",
        rpy: "0.2 0.4 -0.6",
        axis: "0.6 0 0.8",
        limits: [0, 1],
      }),
      joint("slide", "prismatic", "arm", "tip", { xyz: "0 0.1 0.3", rpy: "1 -0.5 0.3", axis: "0 1 0" }),
    );
    const view = viewOf({ urdf: urdfFile(text), joints: { turn: 0.7, slide: 0.25 }, size: 64 });
    const mujoco = await loadMujoco();
    const model = mujoco.MjModel.from_xml_string(text.replaceAll("visual>", "collision>"));
    const data = new mujoco.MjData(model);
    data.qpos.set([0.7, 0.25]);
    mujoco.mj_forward(model, data);
    const [geom, normal] = [new mujoco.IntBuffer(1), new mujoco.DoubleBuffer(3)];
    const slope = (i) => ((i + 0.5 - 32) / 32) * Math.tan((17.5 * Math.PI) / 180);
    const parts = grid(64, 1).map(([x, y]) => {
      const ray = [-1, slope(x), -slope(y)];
      const along = mujoco.mj_ray(model, data, FROM_FRONT.position, ray, [1, 1, 1, 1, 1, 1], true, -1, geom, normal);
      const expected = {
        part: geom.GetView()[0] - 1,
        point: close(
          FROM_FRONT.position.map((start, i) => start + along * ray[i]),
          4,
        ),
        normal: close([...normal.GetView()], 4),
      };
      expect(view.touch(x + 0.9, y)).toEqual(along < 0 ? undefined : expected);
      return view.touch(x, y)?.part;
    });
    expect(new Set(parts)).toEqual(new Set([undefined, BASE, 0, 1]));
  });

  it("draws a shape's colour on just the pixels that pick it", () => {
    const paint = (rgb) => `<material name=""><color rgba="${rgb} 1"/></material>`;
    const urdf = urdfFile(
      robot(
        link("base", slab("0.1 0.8 0.5", "-0.3 0 0", "0 0 0", paint("1 0 0"))),
        link("ball", visual('<sphere radius="0.3"/>', "0 0.2 0.1", "0 0 0", paint("0 0 1"))),
        joint("j", "prismatic", "base", "ball"),
      ),
    );
    const view = viewOf({ urdf, size: 56, camera: { position: [2, 1, 1], target: [0, 0, 0], roll: 0.4 } });
    const { data } = view.picture();
    const drawn = range(56 * 56).map((i) => (data[3 * i + 1] ? undefined : data[3 * i] ? BASE : 0));
    expect(drawn).toEqual(grid(56, 1).map(([x, y]) => view.touch(x, y)?.part));
    expect(new Set(range(56 * 56).map((i) => data[3 * i + 2])).size).toBeGreaterThan(20);
  });

  it("rolls, looks straight down, and stands inside an object", () => {
    const urdf = urdfFile(single(slab("0.1 0.1 0.1", "0 0 0.5")));
    const rolled = viewOf({ urdf, camera: { ...FROM_FRONT, roll: Math.PI / 2 } });
    expect(rolled.touch(...pixelOf([0, -0.5, 0]))?.part).toBe(0);
    const above = viewOf({ urdf, camera: { position: [0, 0, 3], target: [0, 0, 0] } });
    expect(above.touch(...CENTRE).normal).toEqual(close([0, 0, 1], 6));
    const inside = viewOf({
      urdf: urdfFile(single(slab("4 1 1"))),
      size: 56,
      camera: { position: [0, 0, 0], target: [1, 0, 0], fov: 120 },
    });
    expect(grid(56, 1).filter((pixel) => !inside.touch(...pixel))).toEqual([]);
    expect(inside.touch(28, 55)).toMatchObject({ normal: close([0, 0, 1], 6) });
  });

  it("shades the gap between two fronts of one colour", () => {
    const view = viewOf({ urdf: urdfFile(CUPBOARD) });
    expect(colourAt(view, pixelOf([0, -0.008, -0.1]))[0]).toBeLessThan(
      0.7 * colourAt(view, pixelOf([0.02, 0.1, -0.1]))[0],
    );
  });
});

describe("a pull", () => {
  it.each([0, 0.5, 1.2, 1.3, 1.45, Math.PI / 2])(
    "at %f radians to a slide follows the equation of motion",
    async (angle) => {
      const cosine = Math.cos(angle);
      // q'' = 500 (0.8 t cos − q) − q', in steps far shorter than the simulator's.
      let [place, speed] = [0, 0];
      for (let t = 0; t < 0.5; t += 1e-5) {
        speed += 1e-5 * (500 * (0.8 * t * cosine - place) - speed);
        place += 1e-5 * speed;
      }
      const outcome = await pullOn(
        single(PLATE, "prismatic", { axis: `${cosine} ${Math.sin(angle)} 0`, limits: [-1, 1] }),
      );
      expect(outcome.motion).toBeCloseTo(place, 2);
      expect(outcome.cosine).toBeCloseTo(cosine, 5);
      expect(outcome.success).toBe(cosine > 0.3);
      // The oblique pulls fail by the cosine alone.
      expect(outcome.motion > 0.03).toBe(angle < 1.5);
    },
  );

  it("fails against a limit, however long the lever, and succeeds either way once there is room", async () => {
    for (const width of [0.4, 1.4, 5]) {
      const door = single(slab(`0.02 ${width} 0.4`, `0 ${width / 2} 0`), "revolute", {
        xyz: `0 ${0.1 - width} 0`,
        axis: "0 0 1",
        limits: [0, 1],
      });
      expect((await pullOn(door)).motion).toBeLessThan(0.003);
      expect((await pullOn(door, pixelOf([0, -0.1, 0]), { joints: { j: 0.1 } })).success).toBe(true);
    }
    expect((await pullOn(single(PLATE, "prismatic", { limits: [-0.4, 0] }))).success).toBe(false);
  });

  it("needs 0.03 of travel, or half of a shorter range", async () => {
    const succeeds = async (limits, fields) =>
      (await pullOn(single(PLATE, "prismatic", { limits }), CENTRE, fields)).success;
    expect(await succeeds([-0.4, 0.035])).toBe(true);
    expect(await succeeds([-0.4, 0.025])).toBe(false);
    expect(await succeeds([-0.4, 0.025], { scale: 2 })).toBe(true);
    expect(await succeeds([-0.004, 0.006])).toBe(true);
    expect(await succeeds([-0.006, 0.004])).toBe(false);
  });

  it("finds no gravity under a half-open lid", async () => {
    const lid = single(slab("0.4 0.6 0.02", "0.2 0 0"), "revolute", { axis: "0 1 0", limits: [-2, 2] });
    const camera = { position: [0.2, 2.5, 0], target: [0.2, 0, 0] };
    expect((await pullOn(lid, CENTRE, { camera })).motion).toBeLessThan(1e-6);
  });

  it("judges the nearest movable joint, not one further up", async () => {
    const text = robot(
      link("base"),
      link("cart"),
      link("flap", PLATE),
      joint("roll", "prismatic", "base", "cart"),
      joint("lift", "prismatic", "cart", "flap", { axis: "0 0 1" }),
    );
    expect(await pullOn(text)).toEqual({ success: false, motion: expect.closeTo(0, 5), cosine: expect.closeTo(1, 5) });
  });

  it("moves a mimic joint with its leader", async () => {
    const text = robot(
      link("base"),
      link("leader", slab("0.02 0.1 0.1", "0 0.5 0")),
      link("follower", PLATE),
      joint("lead", "prismatic", "base", "leader", { limits: [0, 0.1] }),
      joint("follow", "prismatic", "base", "follower", { more: '<mimic joint="lead" multiplier="2" offset="0.01"/>' }),
    );
    const view = viewOf({ urdf: urdfFile(text), joints: { lead: 0.04 } });
    expect(view.touch(...CENTRE).point[0]).toBeCloseTo(0.1, 5);
    expect((await pullAt(view, CENTRE)).motion).toBeCloseTo(0.12, 2);
  });

  it("runs with as many joints as a URDF may have", async () => {
    const parentOf = (i) => (i % 32 === 0 ? "base" : `l${i - 1}`);
    const chains = range(200).flatMap((i) => [
      link(`l${i}`, i === 0 ? PLATE : ""),
      joint(`j${i}`, "prismatic", parentOf(i), `l${i}`, { limits: [-1e-4, i ? 1e-4 : 1] }),
    ]);
    expect((await pullOn(robot(link("base"), ...chains))).success).toBe(true);
  });

  it("gives the same result whatever ran before it, or beside it", async () => {
    const urdf = urdfFile(CUPBOARD);
    const view = viewOf({ urdf, joints: { right: 0.3 } });
    const points = grid(336, 42);
    const first = [];
    for (const point of points) first.push(await pullAt(view, point));
    expect(first.filter(({ success }) => success).length).toBeGreaterThan(3);
    // More scenes than MuJoCo's models are kept for.
    const others = range(40).map((number) => viewOf({ kind: KINDS[number % KINDS.length], number, size: 28 }));
    const noise = others.map(({ object }) => pull(object.parts, { part: 0, point: [0, 0.1, 0.1], normal: [-1, 0, 0] }));
    expect((await Promise.all(points.toReversed().map((point) => pullAt(view, point)))).toReversed()).toEqual(first);
    await Promise.all(noise);
    const again = viewOf({ urdf, joints: { right: 0.3 } });
    expect(await Promise.all(points.map((point) => pullAt(again, point)))).toEqual(first);
  });
});

const DATA = process.env.GRPO_MA_TEST_DATA;
const sektion = (name) => () => join(DATA, "sektion_cabinet_model/urdf", name);

describe.each([
  { name: "a cupboard of boxes", urdf: () => urdfFile(CUPBOARD), hinge: 0.35, drawer: "drawer", skip: false },
  {
    name: "the Sektion cabinet",
    urdf: sektion("sektion_cabinet.urdf"),
    hinge: 0.369,
    drawer: "drawer_top_joint",
    skip: !DATA,
  },
  {
    name: "its second URDF",
    urdf: sektion("sektion_cabinet_2.urdf"),
    hinge: 0.369,
    drawer: "drawer_top_joint",
    skip: !DATA,
  },
])("$name", ({ urdf, hinge, drawer, skip }) => {
  it.skipIf(skip)("opens by its fronts, and not by its frame or the background", async () => {
    const view = viewOf({ urdf: urdf() });
    const opened = new Set();
    for (const pixel of grid(336, 7)) {
      const touch = view.touch(...pixel);
      const part = view.object.parts[touch?.part];
      const { success } = await pullAt(view, pixel);
      if (!part) expect(success).toBe(false);
      else if (touch.normal[0] > 0.9 && (part.slides || hinge - Math.abs(touch.point[1]) > 0.02)) {
        expect(success, `${part.name} at ${touch.point}`).toBe(true);
        opened.add(part.name);
      }
    }
    expect(opened.size).toBe(drawer === "drawer" ? 3 : 4);
    for (const outside of [
      [-0.01, 168],
      [336, 168],
      [168, 336],
      [168 + 336, 167],
      [1e12, -1e12],
      [Number.NaN, 168],
    ]) {
      expect(view.touch(...outside)).toBeUndefined();
    }
  });

  it.skipIf(skip)("fails on its top and side, and across an open drawer", async () => {
    const view = viewOf({
      urdf: urdf(),
      joints: { [drawer]: 0.25 },
      camera: { position: [1.5, 1.5, 1.5], target: [0, 0, 0] },
    });
    const across = grid(336, 4).filter((pixel) => {
      const touch = view.touch(...pixel);
      return (
        touch && (touch.part === BASE || (view.object.parts[touch.part].slides && Math.abs(touch.normal[0]) < 0.29))
      );
    });
    expect(across.filter((pixel) => view.touch(...pixel).part === BASE).length).toBeGreaterThan(100);
    expect(across.filter((pixel) => view.touch(...pixel).part !== BASE).length).toBeGreaterThan(10);
    for (const pixel of across) expect((await pullAt(view, pixel)).success).toBe(false);
  });
});
