import { must } from "../../util/errors.js";
import { bridge } from "./bridge.js";
import { noGrad } from "./scope.js";
import { Tensor } from "./tensor.js";
import type { Upload } from "./upload.js";

/**
 * Repeats the calls of the last pass in C++, for as long as the passes' uploads have one signature. A recording computes
 * its result, and costs little, so only the latest is kept. native/bridge/tape.h says why this is faster.
 */
export class Replay implements Disposable {
  private recorded?: { signature: string; tape: number };

  /** Gives the result of `compute`, which reads the first `words` of the upload. */
  run(upload: Upload, { signature, words }: Pick<Upload, "signature" | "words">, compute: () => Tensor): Tensor {
    const sent = must(upload.buffer);
    return noGrad(() => {
      const input = sent.narrow(0, 0, words);
      if (this.recorded?.signature === signature) return new Tensor(bridge().replay(this.recorded.tape, input));
      this[Symbol.dispose]();
      let result: Tensor | undefined;
      upload.buffer = input;
      try {
        const tape = bridge().record(input, () => (result = compute()));
        if (tape >= 0) this.recorded = { signature, tape };
      } finally {
        upload.buffer = sent;
      }
      return must(result);
    });
  }

  [Symbol.dispose](): void {
    if (this.recorded) bridge().releaseTape(this.recorded.tape);
    this.recorded = undefined;
  }
}
