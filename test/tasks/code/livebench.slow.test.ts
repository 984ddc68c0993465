import { expect, it } from "vitest";
import { hasSandbox, liveBenchRow, marks } from "../../support/code.js";

it.runIf(hasSandbox)("gives each of LiveBench's calls 6 s, however much the program prints", async () => {
  const row = liveBenchRow("functional", Array(4).fill(["1", "1"]));
  const programs = [
    "import time\ndef f(n):\n    time.sleep(1.7)\n    return n",
    "import time\ndef f(n):\n    for _ in range(70): print(n, flush=True); time.sleep(0.1)\n    return n",
  ];
  expect(await marks([row], programs)).toEqual(["11", "10"]);
});
