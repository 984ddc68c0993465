/** Damaged and oversized weights: a clear error, and never a crash. */
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { scope } from "../../../src/engine/tensor/scope.js";
import { findWeights, openModel } from "../../../src/model/hub/model.js";
import { listTensors, readTensor } from "../../../src/model/hub/safetensors.js";
import { UserError } from "../../../src/util/errors.js";
import { silent } from "../../../src/util/events.js";
import { damaged, outcome, SEEDED } from "../../support/damage.js";
import { edited, file, fixture, scratch } from "../../support/files.js";
import "../../support/models.js";

describe("safetensors", () => {
  const pack = (header, data = Buffer.alloc(32, 1)) =>
    Buffer.concat([
      new Uint8Array(BigUint64Array.of(BigInt(Buffer.byteLength(header))).buffer),
      Buffer.from(header),
      data,
    ]);
  const A = { dtype: "F32", shape: [2, 3], data_offsets: [0, 24] };
  const B = { dtype: "BF16", shape: [4], data_offsets: [24, 32] };
  const HEADER = JSON.stringify({ __metadata__: { format: "pt" }, a: A, b: B });
  const PIECES = ["0", "9", "-1", "1e99", "[", "{", '"', ",", "null", "F64", "__proto__"];

  it("that are damaged are refused, or hold tensors that tile their data", () => {
    const path = scratch("model.safetensors");
    const odd = fc.oneof(fc.jsonValue(), fc.array(fc.constantFrom(0, 1, 6, 24, 32, -1, 0.5, 2 ** 32, 2 ** 53, 1e308)));
    const withField = fc
      .tuple(fc.constantFrom(...Object.keys(A)), odd)
      .map(([key, value]) => JSON.stringify({ a: { ...A, [key]: value }, b: B }));
    const files = fc.oneof(
      damaged(pack(HEADER), PIECES),
      damaged(HEADER, PIECES).map((header) => pack(header)),
      withField.map((header) => pack(header)),
    );
    const seen = new Set();
    const check = (bytes) => {
      writeFileSync(path, bytes);
      const read = ([name, stored]) => scope(() => readTensor(name, stored, stored.dtype, "cpu").bytes());
      const result = outcome(() => Buffer.concat(Array.from(listTensors(path), read)));
      seen.add(result.constructor);
      if (result instanceof Error) expect(result.message).toContain(path);
      else expect(result).toEqual(bytes.subarray(8 + bytes.readUInt32LE()));
    };
    fc.assert(fc.property(files, check), SEEDED);
    expect(seen).toEqual(new Set([UserError, Buffer]));
  });

  it.each([
    ["depth", () => "[".repeat(1e6) + "]".repeat(1e6), "expected an object"],
    ["axes", () => JSON.stringify({ a: { ...A, shape: Array(3e6).fill("") } }), "shape: Too big"],
    ["name", () => JSON.stringify({ ["a".repeat(1e6)]: A }), "a name is over 1,000 characters"],
    ["header", () => `[${"{},".repeat(6e6)}{}]`, "its header is over 16 MB"],
  ])("of oversized %s are refused", (_, header, message) => {
    expect(() => listTensors(file("model.safetensors", pack(header())))).toThrow(message);
  });

  it("are not read whole when their size is wrong, nor opened when they are no file", () => {
    const path = file("model.safetensors", pack(HEADER));
    truncateSync(path, 2 ** 40);
    expect(() => listTensors(path)).toThrow(`it has ${2 ** 40} bytes`);
    execFileSync("mkfifo", [`${path}.pipe`]);
    for (const other of [`${path}.pipe`, dirname(path)]) expect(() => listTensors(other)).toThrow("is not a file");
  });

  it("are taken only from beside their index", async () => {
    const source = fixture("qwen2", "model");
    const folder = edited(source, { "model.safetensors": null });
    mkdirSync(join(folder, "sub"));
    for (const place of ["w", "../w", "sub/w"]) {
      writeFileSync(join(folder, place), readFileSync(join(source, "model.safetensors")));
    }
    const model = await openModel(folder, undefined, silent);
    const part = fc.constantFrom(
      "..",
      ".",
      "w",
      "w",
      "sub",
      "",
      "%2e%2e",
      "\0",
      "w\n",
      "x".repeat(5000),
      dirname(folder),
    );
    const name = fc
      .tuple(fc.array(part, { maxLength: 4 }), fc.constantFrom("/", "/", "\\"))
      .map(([all, by]) => all.join(by));
    const check = async (shard) => {
      writeFileSync(join(folder, "model.safetensors.index.json"), JSON.stringify({ weight_map: { a: shard } }));
      const result = await findWeights(model).catch((error) => error);
      expect(result).toBeInstanceOf(shard === "w" ? Map : UserError);
    };
    const examples = [["w"], ["../w"], ["sub"], ["sub/../../w"], [join(folder, "../w")]];
    await fc.assert(fc.asyncProperty(fc.oneof(name, fc.jsonValue()), check), { ...SEEDED, numRuns: 300, examples });
  });
});
