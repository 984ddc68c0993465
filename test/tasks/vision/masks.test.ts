import { execFileSync } from "node:child_process";
import { readFileSync, truncateSync } from "node:fs";
import { deflateSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { contains, maskOf, union } from "../../../src/images/mask.js";
import { readMaskFile } from "../../../src/images/mask-files.js";
import { readMatrices } from "../../../src/images/matlab.js";
import { innerPoint, outlines } from "../../../src/tasks/vision/masks/mask-shape.js";
import { loadMask, readMaskSource } from "../../../src/tasks/vision/masks/row-mask.js";
import { UserError } from "../../../src/util/errors.js";
import { range } from "../../../src/util/numbers.js";
import { file, json, supportFile } from "../../support/files.js";
import { CASES, checked, edgesOf, SIZE, stored } from "../../support/vision-tasks.js";

const { GRPO_MA_TEST_DATA: DATA, GRPO_MA_PYTHON: PYTHON } = process.env;
const load = async (mask, size = SIZE) => [...(await loadMask(readMaskSource({ mask }, "."), size, 0.5)).edges];
const pixelsOf = ({ width, height }) => range(width * height).map((i) => [Math.floor(i / height), i % height]);

describe("COCO's masks", () => {
  it("have the pixels that pycocotools gives polygons and both forms of run lengths", async () => {
    for (const { polygons, counts, edges } of CASES.polygons) {
      const lengths = [...edges, 1200].map((edge, i) => edge - (edges[i - 1] ?? 0));
      for (const mask of [polygons, { size: [30, 40], counts }, { size: [30, 40], counts: lengths }]) {
        expect(await load(mask)).toEqual(edges);
      }
    }
  });

  it.skipIf(!DATA || !PYTHON)("of photographs have the pixels that pycocotools gives them", async () => {
    const { images, annotations } = json(DATA, "coco-val2017/instances.json");
    const cases = [
      ...annotations.map(({ segmentation, image_id }) => [segmentation, images.find(({ id }) => id === image_id)]),
      ...json(DATA, "coco-val2017/rle-uncompressed.json").map(({ segmentation }) => {
        return [segmentation, { height: segmentation.size[0], width: segmentation.size[1] }];
      }),
    ];
    const input = JSON.stringify(cases);
    const theirs = JSON.parse(execFileSync(PYTHON, [supportFile("coco_peer.py")], { input }));
    expect(theirs).toHaveLength(53);
    for (const [i, [mask, size]] of cases.entries()) {
      expect(await load(mask, size)).toEqual(theirs[i].edges);
      expect(await load({ size: [size.height, size.width], counts: theirs[i].counts }, size)).toEqual(theirs[i].edges);
    }
  });

  it("may be a lone polygon, its points, a box, or text in a table", async () => {
    const forms = [
      [2, 20, 10, 20, 10, 28, 2, 28],
      "[(2, 20), (10, 20), (10, 28), (2, 28)]",
      "[[2, 20, 10, 20, 10, 28, 2, 28]]",
      "{'x': 2, 'y': 20, 'width': 8, 'height': 8}",
    ];
    for (const mask of forms) expect(await load(mask)).toEqual(CASES.files.seven);
    expect(await edgesOf({ affordance: { x: 2, y: 20, width: 8, height: 8 } })).toEqual(CASES.files.seven);
  });
});

describe("mask files", () => {
  it.each(
    `grey.png zero-one.png zero-one-16.png one-bit.png blue.png black-on-clear.png white-on-clear.png palette.png
    palette-black-last.png palette-no-black.png palette-all-black.png lossy.jpg turned.png logical.mat`.split(/\s+/),
  )("%s gives the mask that was saved", async (name) => {
    expect(await edgesOf({ mask: stored(name), image: stored("photo-turned.jpg") })).toEqual(CASES.files.one);
  });

  it.each(["labels.png", "labels-16.png", "labels-palette.png", "labels.mat", "labels-compressed.mat"])(
    "%s gives the class that the row names",
    async (name) => {
      expect(await edgesOf({ mask: stored(name), mask_label: "1.0E+00" })).toEqual(CASES.files.one);
      expect(await edgesOf({ mask: stored(name), mask_label: "Wrap grasp" })).toEqual(CASES.files.seven);
    },
  );

  it("cuts a heat map at a share of its brightest value", async () => {
    expect(await edgesOf({ mask: stored("heat.png") })).toEqual(CASES.files.half);
    expect(await edgesOf({ mask: stored("heat.png"), label: "cup" }, 0.2)).toEqual(CASES.files.fifth);
  });

  it.each(["structs.parquet", "bytes.parquet"])("reads the image and the mask inside %s", async (name) => {
    expect(await edgesOf(stored(name))).toEqual(CASES.files.one);
  });

  it("reads a MATLAB file that was written with the high byte first", () => {
    const words = [14, 64, 6, 8, 6, 0, 5, 8, 2, 3, 0x10001, 0x6d000000, 4, 12, 0x10002, 0x30004, 0x50106, 0];
    const body = Buffer.from(Uint32Array.from(words).buffer).swap32();
    const { width, height, at } = readMatrices(Buffer.concat([Buffer.from("\x01\0MI".padStart(128)), body])).get("m");
    expect([width, height, at(0, 1), at(1, 0), at(2, 1)]).toEqual([3, 2, 2, 3, 262]);
  });
});

describe("a bad mask", () => {
  const cut = (name) => file(name, readFileSync(stored(name)).subarray(0, -25));
  const matlab = (...elements) => file("a.mat", Buffer.concat([Buffer.from("\0\x01IM".padStart(128)), ...elements]));
  const element = (type, body) => Buffer.concat([Buffer.from(Uint32Array.of(type, body.length).buffer), body]);
  const zigzag = range(200000).flatMap((i) => [i % 2 ? 40 : 0, i % 30]);

  it.each([
    [() => ({}), /no "mask"/],
    [() => ({ affordance: "grasp" }), /no "mask"/],
    [() => ({ mask: "absent.png" }), /absent.png: it does not exist/],
    [() => ({ mask: cut("heat.png") }), /cannot use the mask .*heat.png/],
    [() => ({ mask: cut("labels.mat") }), /damaged or cut short/],
    [() => ({ mask: cut("labels-compressed.mat") }), /damaged or cut short/],
    [() => ({ mask: file("a.mat", "\0\x02IM".padStart(128)) }), /-v7.3/],
    [() => ({ mask: stored("sideways.png") }), /is 30×40, but the image is 40×30.*EXIF/],
    [() => ({ mask: stored("labels.mat") }), /several classes; "mask_label"/],
    [() => ({ mask: stored("labels.mat"), affordance: "cut" }), /no pixel .* label 2/],
    [() => ({ mask: stored("labels.mat"), label: "hold" }), /one of grasp, cut/],
    [() => ({ mask: stored("blue.png"), mask_label: 1 }), /grey mask or a palette/],
    [() => ({ mask: [] }), /three or more points/],
    [() => ({ mask: [[0.1, 0.1, 0.9, 0.1, 0.5, 0.9]] }), /in pixels/],
    [() => ({ mask: [[1, 2, 3, 4, 5]] }), /polygons of x, y/],
    [() => ({ mask: [[50, 50, 60, 50, 60, 60]] }), /no pixel/],
    [() => ({ mask: { size: [1e9, 1e9], counts: [0, 1e9] } }), /but the image is 40×30/],
    [() => ({ mask: { size: [30, 40], counts: [5, 1e9] } }), /add up to 1000000005/],
    [() => ({ mask: { size: [30, 40], counts: [1300, -100] } }), /a run length is -100/],
    [() => ({ mask: { size: [30, 40], counts: "o".repeat(1e6) } }), /damaged at character 8/],
    [() => ({ mask: { size: [30, 40], counts: "0".repeat(5e6) } }), /limit of 4 million/],
    [() => ({ mask: [zigzag] }), /limit of 4 million/],
    [() => ({ mask: Array(65).fill(stored("grey.png")) }), /limit of 64 files/],
    [() => ({ mask: matlab(element(15, deflateSync(Buffer.alloc(129e6), { level: 1 }))) }), /over 128 MB/],
    [() => ({ mask: matlab(...Array(1001).fill(element(14, element(6, Buffer.alloc(8))))) }), /over 1000 variables/],
  ])("is refused with its row (%#)", async (labels, message) => {
    const error = await checked("affordance", labels()).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(UserError);
    expect(error.message).toMatch(/rows.jsonl, line 1: /);
    expect(error.message).toMatch(message);
  });

  it("is refused by its size before it is read", async () => {
    const mask = matlab();
    truncateSync(mask, 3e9);
    await expect(checked("affordance", { mask })).rejects.toThrow(/limit of 128 MB/);
  });

  /** A valid mask, or a message of our own: never a fault of the language's, such as a read out of range. */
  async function expectSound(loading) {
    const result = await loading.catch((error) => error);
    if (result instanceof Error) {
      expect((result.cause ?? result).name).toMatch(/^(User)?Error$/);
      return;
    }
    expect(result.length % 2).toBe(0);
    expect(result.every((edge, i) => edge > (result[i - 1] ?? -1) && edge <= 1200)).toBe(true);
  }

  it.each([
    ["labels.mat", 600],
    ["labels-compressed.mat", 200],
    ["labels-palette.png", 80],
  ])("gives a mask or a message when bytes of %s change", async (name, numRuns) => {
    const whole = readFileSync(stored(name));
    const changes = fc.array(fc.tuple(fc.nat(Math.min(whole.length - 1, 620)), fc.nat(255)), { maxLength: 4 });
    const property = fc.asyncProperty(changes, fc.option(fc.nat(whole.length), { freq: 2 }), (edits, length) => {
      const bytes = Buffer.from(whole);
      for (const [at, value] of edits) bytes[at] = value;
      const reading = readMaskFile(bytes.subarray(0, length ?? undefined), { size: SIZE, threshold: 0.5, label: 1 });
      return expectSound(reading.then(({ edges }) => [...edges]));
    });
    await fc.assert(property, { seed: 1, numRuns });
  });

  it("gives a mask or a message for any value", async () => {
    const number = fc.oneof(fc.integer({ min: -50, max: 90 }), fc.integer({ min: -1e9, max: 1e9 }));
    const counts = fc.oneof(fc.array(fc.oneof(number, fc.double())), fc.string(), fc.stringMatching(/^[0-o]*$/));
    const polygon = fc.array(fc.tuple(number, number), { minLength: 3 }).map((points) => points.flat());
    const mask = fc.oneof(fc.jsonValue(), fc.array(polygon), fc.record({ size: fc.constant([30, 40]), counts }));
    await fc.assert(
      fc.asyncProperty(mask, (value) => expectSound(load(value))),
      { seed: 2, numRuns: 600 },
    );
  });
});

describe("a mask's geometry", () => {
  const small = { width: 7, height: 5 };
  const bits = fc.array(fc.boolean(), { minLength: 35, maxLength: 35 });
  const from = (values) => maskOf(small, (x, y) => values[5 * x + y]);

  it("holds a pixel's top and left sides, and nothing outside the image", () => {
    const full = maskOf(SIZE, () => true);
    const hits = (...xs) => xs.flatMap((x) => [contains(full, [x, 0]), contains(full, [0, x - 10])]);
    expect(hits(39.99, 10)).toEqual([true, true, true, true]);
    expect(hits(40, -0.01, Number.NaN, 1e12)).not.toContain(true);
  });

  it("unites, outlines and finds a point inside as a count of pixels does", () => {
    const property = fc.property(bits, bits, (a, b) => {
      const either = a.map((bit, i) => bit || b[i]);
      const mask = union(small, [from(a).edges, [9, 9], from(b).edges]);
      expect(mask).toEqual(from(either));
      expect(pixelsOf(small).map((pixel) => contains(mask, pixel))).toEqual(either);
      expect(contains(mask, innerPoint(mask))).toBe(true);
      // The shoelace formula: holes run the other way round, and so count against the area.
      const terms = outlines(mask).flatMap((loop) => loop.map(([x, y], i) => x * (y - loop.at(i - 1)[1])));
      expect(terms.reduce((total, term) => total + term)).toBe(either.filter(Boolean).length);
    });
    fc.assert(property, { seed: 3 });
  });

  it("has its inner point in the thick of it, also where it is a hair in a large image", () => {
    const ring = maskOf(SIZE, (x, y) => x < 15 || y < 2 || y > 27 || x > 37);
    expect(innerPoint(ring)).toEqual([7.5, 14.5]);
    const hair = maskOf({ width: 1000, height: 1000 }, (x, y) => x + y === 997);
    expect(contains(hair, innerPoint(hair))).toBe(true);
  });
});
