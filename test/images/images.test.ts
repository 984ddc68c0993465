/** Images as people have them. Pillow made the expected values, in test/fixtures/make_vision.py. */
import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";
import sharp from "sharp";
import { expect, it } from "vitest";
import { resize } from "../../src/images/resize.js";
import { train } from "../../src/index.js";
import { mean } from "../../src/util/numbers.js";
import { dataFile, file, fixture, json, scratch } from "../support/files.js";
import { smallRun } from "../support/runs.js";
import { plainTask, rowsOf } from "../support/tasks.js";

const { seen, noise, resized } = json(fixture("images", "expected.json"));
const hex = (text) => Buffer.from(text, "hex");
const imageOf = async (image) => (await rowsOf(dataFile([{ image }]), { task: plainTask }))[0].images[0];
const onImage = (image, changes) =>
  smallRun({
    model: fixture("qwen2_5_vl", "model"),
    data: dataFile([{ question: "a" }, { question: "b", image }]),
    maxSteps: 1,
    loraR: 2,
    ...changes,
  });

it.each(resized)("resizes to $width×$height with $filter as Pillow does, bit for bit", ({ filter, data, ...size }) => {
  expect(Buffer.from(resize({ width: 37, height: 23, data: hex(noise) }, size, filter).data)).toEqual(hex(data));
});

it.each(Object.keys(seen))("sees %s upright and in the colours that Pillow does", async (name) => {
  const image = await imageOf(fixture("images", name));
  const { width, height, data } = await image.draw();
  expect([image.width, image.height, width, height, data.length]).toEqual([48, 32, 48, 32, 48 * 32 * 3]);
  expect(mean([...hex(seen[name])].map((byte, i) => Math.abs(byte - data[i])))).toBeLessThan(1);
});

it("takes one picture by path, as bytes and as a data URL", async () => {
  const path = fixture("images", "palette.png");
  const bytes = readFileSync(path).toString("base64");
  for (const image of [
    { path, bytes: null },
    { bytes, path: "gone.png" },
    bytes,
    `data:image/png;base64,${bytes}`,
    path.replaceAll("/", "\\"),
  ]) {
    expect((await (await imageOf(image)).draw()).data).toEqual(hex(seen["palette.png"]));
  }
});

it("trains on a photograph of 48 megapixels, which the reward sees at its upright size", async () => {
  const path = scratch("large.jpg");
  await sharp({ create: { width: 8000, height: 6000, channels: 3, background: "teal" } })
    .withMetadata({ orientation: 6 })
    .jpeg({ optimiseCoding: false })
    .toFile(path);
  const sizes = new Set();
  const task = {
    prompt: (row) => row.question,
    rewards: { size: ({ images }) => sizes.add(JSON.stringify(images)).size },
  };
  await train(onImage(path, { task, beta: 0 }));
  expect([...sizes].sort()).toEqual(["[]", '[{"width":6000,"height":8000}]']);
});

function claimingSize(width, height) {
  const png = Buffer.from(readFileSync(fixture("images", "tiny.png")));
  png.writeUInt32BE(width, 16);
  png.writeUInt32BE(height, 20);
  png.writeUInt32BE(crc32(png.subarray(12, 29)), 29);
  return file("odd.png", png);
}

const cut = (name) => file(name, readFileSync(fixture("images", name)).subarray(0, -200));

it.each([
  ["missing", () => "gone.jpg", /gone.jpg does not exist/],
  ["a folder", () => ".", /does not exist/],
  ["no image", () => file("a.jpg", "<html>Not found</html>"), /cannot read the image \S+a.jpg/],
  ["a drawing in SVG", () => file("a.svg", '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'), /svg/],
  ["a cut PNG", () => cut("wide.png"), /cannot read the image \S+wide.png/],
  ["a cut JPEG", () => cut("turned.jpg"), /cannot read the image \S+turned.jpg/],
  ["absurdly large", () => claimingSize(60_000, 60_000), /60000×60000, over the limit of 100 megapixels/],
  ["a thin strip", () => claimingSize(3000, 2), /200 times as long as wide/],
  ["a URL", () => "https://example.com/a.png", /is a URL/],
  ["a number", () => 7, /must be a path/],
])("names the row of an image that is %s", async (_, image, message) => {
  const error = await train(onImage(image())).catch((thrown) => thrown);
  expect([error.name, error.message]).toEqual([
    "UserError",
    expect.stringMatching(new RegExp(`rows.jsonl, line 2: .*${message.source}`)),
  ]);
});

it("never gives a text model the prompt without its image", async () => {
  const options = onImage(fixture("images", "tiny.png"), { model: fixture("qwen2", "model") });
  await expect(train(options)).rejects.toThrow(/line 2: the row has an image, and the model reads text only/);
});
