/** _flash_attention_forward on the CPU, one sequence at a time, with the restrictions of libtorch's CUDA kernel. */
import { range } from "../../src/util/numbers.js";

function need(holds, message) {
  if (!holds) throw new Error(`flash attention: ${message}`);
}

export function flashOnCpu(call, bridge, takesFloat32, args) {
  const [
    q,
    k,
    v,
    queryStarts,
    keyStarts,
    mostQueries,
    mostKeys,
    dropout,
    isCausal,
    debug,
    scale,
    left,
    right,
    ...rest
  ] = args;
  const [keysUsed, alibi, pageTable] = rest;
  const [[tokens, heads, headDim], keyShape, dtype] = [bridge.shape(q), bridge.shape(k), bridge.dtype(q)];
  const ints = (tensor) => {
    need(bridge.dtype(tensor) === "int32", "lengths and the block table must be int32");
    return [...new Int32Array(bridge.toBytes(tensor))];
  };
  const [starts, firstKeys, used, table] = [queryStarts, keyStarts, keysUsed, pageTable].map(
    (each) => each && ints(each),
  );
  const [count, kvHeads] = [starts.length - 1, keyShape.at(-2)];
  need(dtype === "bfloat16" || dtype === "float16" || takesFloat32, "only fp16 and bf16 are supported");
  need(bridge.dtype(k) === dtype && bridge.dtype(v) === dtype, "query, key and value must have one type");
  need(headDim % 8 === 0 && headDim <= 256, "the head size must be a multiple of 8, up to 256");
  need(heads % kvHeads === 0 && keyShape.at(-1) === headDim, "the heads do not fit");
  need(String(keyShape) === String(bridge.shape(v)) && keyShape.length === (table ? 4 : 3), "wrong shape of keys");
  need(starts[0] === 0 && starts[count] === tokens && firstKeys.length === count + 1, "wrong cumulative lengths");
  need(!used || used.length === count, "seqused_k must have one length for each sequence");
  need(!table || (used && keyShape[1] % 256 === 0), "a block table needs seqused_k, and pages of a multiple of 256");
  need(!table || bridge.shape(pageTable)[0] === count, "the block table must have a row for each sequence");
  need(!(used || table) || ![q, k, v].some(bridge.requiresGrad), "the backward takes no seqused_k or block table");
  need(dropout === 0 && !debug && !alibi, "the stand-in has no dropout, debug mask or ALiBi");

  const make = (values, shape, type) => {
    const handle = bridge.fromBytes(values, shape, type);
    const kept = call("detach", { handle });
    bridge.free([handle]);
    return kept;
  };
  const [keys, values] = [k, v].map((x) => call("reshape", x, [-1, kvHeads, headDim]));
  const byHead = (x) => call("permute", call("to.dtype", x, "float32"), [1, 0, 2]);
  const parts = range(count).map((s) => {
    const [queries, length] = [starts[s + 1] - starts[s], used?.[s] ?? firstKeys[s + 1] - firstKeys[s]];
    need(queries <= mostQueries && length <= mostKeys, "a sequence is longer than max_q or max_k");
    const [columns, page] = [table?.length / count, keyShape[1]];
    need(!table || length <= columns * page, "a sequence has too few pages");
    const slots = range(length).map((j) =>
      table ? table[s * columns + Math.floor(j / page)] * page + (j % page) : firstKeys[s] + j,
    );
    const rows = make(Int32Array.from(slots), [length], "int32");
    // The last query stands at the last key.
    const [before, after] = [
      left >= 0 && left !== null ? left : Infinity,
      isCausal ? 0 : right >= 0 && right !== null ? right : Infinity,
    ];
    const seen = new Uint8Array(queries * length);
    for (const i of range(queries)) {
      const at = length - queries + i;
      seen.fill(1, i * length + Math.max(0, at - before), i * length + Math.min(length, at + after + 1));
    }
    const own = [
      call("narrow", q, 0, starts[s], queries),
      ...[keys, values].map((x) => call("index_select", x, 0, rows)),
    ];
    const mask = make(seen, [queries, length], "bool");
    return call(
      "permute",
      call("scaled_dot_product_attention", ...own.map(byHead), mask, 0, false, scale, true),
      [1, 0, 2],
    );
  });
  return call("to.dtype", call("cat", parts, 0), dtype);
}
