/** Measures the matrix rate and the memory bandwidth, each as the best of our kernels and the stock operators. */

import { startEngine } from "../dist/engine/runtime/engine.js";
import { noGrad } from "../dist/engine/tensor/scope.js";
import { op, type Tensor } from "../dist/engine/tensor/tensor.js";
import { linear } from "../dist/model/nn/layers.js";
import { silent } from "../dist/util/events.js";
import { range } from "../dist/util/numbers.js";

const { device, threads } = JSON.parse(process.argv[2] ?? "");
const engine = await startEngine({ device, threads, dtype: "auto" }, silent);
const filled = (shape: number[], dtype: string): Tensor => op("full", shape, 0.5, dtype, null, engine.device);

/** Reading one number waits for a GPU to finish. */
function fastest(work: () => Tensor): number {
  const seconds = range(8).map(() => {
    const start = performance.now();
    noGrad(() => work().reshape(-1).narrow(0, 0, 1).item());
    return (performance.now() - start) / 1000;
  });
  return Math.min(...seconds);
}

const rates = noGrad(() => {
  const size = device === "cpu" ? 1536 : 8192;
  const square = filled([size, size], engine.dtype);
  const product = Math.min(
    ...[engine, { ...engine, kernels: false }].map((on) => fastest(() => linear(on, square, square))),
  );
  const [row, large] = [filled([1, 1024], engine.dtype), filled([2 ** 18, 1024], engine.dtype)];
  const read = Math.min(
    fastest(() => large.sum()),
    fastest(() => linear(engine, row, large)),
  );
  return { flops: (2 * size ** 3) / product, bandwidth: (large.count * (device === "cpu" ? 4 : 2)) / read };
});
console.log(JSON.stringify(rates));
