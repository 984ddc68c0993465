import fc from "fast-check";
import { expect, test } from "vitest";
import { LineSplitter } from "../../dist/util/lines.js";

test("lines and their offsets do not depend on where the chunks are cut", () => {
  const chunk = fc.string({ unit: fc.constantFrom("a", "b", "\r", "\n"), minLength: 1, maxLength: 6 });
  fc.assert(
    fc.property(fc.array(chunk), (chunks) => {
      const splitter = new LineSplitter(7);
      const lines = [...chunks.flatMap((text) => [...splitter.push(Buffer.from(text))]), ...splitter.finish()];
      const expected = [...chunks.join("").matchAll(/[ab]*(\r\n|\r|\n)|[ab]+/g)];
      expect(lines.map(({ bytes, start, end }) => [bytes.toString(), start, end])).toEqual(
        expected.map(({ 0: text, index }) => [text, 7 + index, 7 + index + text.length]),
      );
    }),
    { seed: 1, numRuns: 500 },
  );
});
