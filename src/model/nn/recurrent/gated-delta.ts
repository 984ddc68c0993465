/** A gated delta-rule layer: a short causal convolution, then linear attention with a state of fixed size. */
import { scope } from "../../../engine/tensor/scope.js";
import { op, type Tensor } from "../../../engine/tensor/tensor.js";
import type { Sublayer } from "../block.js";
import type { CacheState } from "../cache.js";
import { swiglu } from "../layers.js";
import type { Modules } from "../modules.js";
import type { PassInput } from "../pass.js";
import { CHUNK, parentsOf } from "./ancestry.js";
import { type Convolve, convolution } from "./convolution.js";
import { carriedIn, type DeltaHeads, type DeltaRule, kernelDeltaRule } from "./delta-rule.js";
import { plainDeltaRule } from "./plain-delta-rule.js";

export interface DeltaSizes extends DeltaHeads {
  hiddenSize: number;
  normEps: number;
  /** How many tokens the convolution reads. */
  taps: number;
}

function treeRecurrence(sizes: DeltaSizes): PassInput<{ convolve: Convolve; rule: DeltaRule }> {
  const { taps, keyHeads, valueHeads, keyDim, valueDim } = sizes;
  return {
    key: `delta rule ${[taps, keyHeads, valueHeads, keyDim, valueDim]}`,
    stage(frame, upload) {
      const parents = parentsOf(frame.layout, frame.sampling !== undefined);
      const convolve = convolution(frame, parents, taps, upload);
      const rule = (frame.engine.kernels ? kernelDeltaRule : plainDeltaRule)(frame, parents, sizes, upload);
      return () => ({ convolve: convolve(), rule: rule() });
    },
  };
}

/** A node hands its children its last state, and the convolution's last inputs. */
export function gatedDeltaNet(modules: Modules, sizes: DeltaSizes): Sublayer {
  const { hiddenSize, normEps, keyHeads, valueHeads: heads, keyDim, valueDim, taps } = sizes;
  const valuesSize = heads * valueDim;
  const channels = 2 * keyHeads * keyDim + valuesSize;
  const inProj = modules.linearGroup(hiddenSize, {
    in_proj_qkv: channels,
    in_proj_z: valuesSize,
    in_proj_b: heads,
    in_proj_a: heads,
  });
  const outProj = modules.linear("out_proj", valuesSize, hiddenSize);
  const filter = modules.weight("conv1d.weight", [channels, 1, taps]);
  const [logRate, stepBias] = [modules.weight("A_log", [heads]), modules.weight("dt_bias", [heads])];
  const norm = modules.rmsNorm("norm", valueDim, normEps);
  const state: CacheState = { per: "branch", shape: [heads, keyDim, valueDim], dtype: "float32" };
  const lastInputs: CacheState = { per: "branch", shape: [taps - 1, channels] };
  const tree = treeRecurrence(sizes);
  const inChunks = 8 * keyDim + 6 * valueDim + 6 * CHUNK + (2 * keyDim * valueDim) / CHUNK;
  return {
    cacheStates: [state, lastInputs],
    inputs: [tree],
    activations: {
      kernels: 2 * channels + 3 * valuesSize,
      stock: 2 * channels + 4 * valuesSize + heads * inChunks,
    },
    forward(pass, x, onto) {
      const { convolve, rule } = pass.input(tree);
      const [qkv, gate, b, a] = inProj(pass, x) as [Tensor, Tensor, Tensor, Tensor];
      const inputs = scope(() => ({
        qkv: convolve(qkv, filter(pass).to("float32").permute(1, 2, 0), carriedIn(pass, lastInputs), "silu"),
        g: op("softplus", a.to("float32").add(stepBias(pass))).mul(logRate(pass).to("float32").exp().mul(-1)),
        beta: op("sigmoid", b.to("float32")),
      }));
      const read = scope(() => rule(inputs, carriedIn(pass, state))).to(x.dtype);
      const normed = norm(pass, read.reshape(-1, valueDim)).reshape(-1, valuesSize);
      return outProj(pass, swiglu(pass.engine, gate, normed), onto);
    },
  };
}
