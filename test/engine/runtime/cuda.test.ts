import { chmodSync, existsSync } from "node:fs";
import { dirname } from "node:path";
import { expect, it, vi } from "vitest";
import { hasGpu } from "../../../src/engine/runtime/cuda.js";
import { file } from "../../support/files.js";

it.skipIf(existsSync("/dev/nvidiactl")).each([
  ["lists one", "echo 'GPU 0: NVIDIA H100 (UUID: GPU-1)'", undefined, true],
  ["lists one that the user has hidden", "echo 'GPU 0: NVIDIA H100 (UUID: GPU-1)'", "", false],
  ["finds none", "echo 'No devices were found'; exit 6", undefined, false],
])("with no device file, there is a GPU or not if nvidia-smi %s", (_, script, visible, wanted) => {
  const program = file("nvidia-smi", `#!/bin/sh\n${script}\n`);
  chmodSync(program, 0o755);
  vi.stubEnv("PATH", dirname(program));
  vi.stubEnv("CUDA_VISIBLE_DEVICES", visible);
  const found = hasGpu();
  vi.unstubAllEnvs();
  expect(found).toBe(wanted);
});
