import fc from "fast-check";

export const SEEDED = { seed: 1, numRuns: 1000 };

/** The bytes with a few stretches overwritten, dropped or added, and perhaps cut short. */
export function damaged(bytes, pieces) {
  const insert = fc.oneof(fc.uint8Array({ maxLength: 3 }), fc.constantFrom(...pieces).map(Buffer.from));
  const edit = fc.tuple(fc.nat(bytes.length), fc.constantFrom(0, 1, "same", "same", 1e9), insert);
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      edits.reduce(
        (all, [at, drop, put]) =>
          Buffer.concat([all.subarray(0, at), put, all.subarray(at + (drop === "same" ? put.length : drop))]),
        Buffer.from(bytes),
      ),
    );
}

/** What `work` returns or throws. */
export function outcome(work) {
  try {
    return work();
  } catch (error) {
    return error;
  }
}
