import { describe, it } from "vitest";
import { expectShortError, trainArgs } from "../support/commands.js";
import { scratch } from "../support/files.js";

describe("setting the engine up says what to install or set", () => {
  const fresh = () => ({ GRPO_MA_CACHE: scratch(), LIBTORCH: "" });

  it("without pip", () => {
    expectShortError(trainArgs(scratch()), /pip.*set PYTHON.*LIBTORCH/, { ...fresh(), PYTHON: "no-such-python" });
  });

  it("without a package index", () => {
    const offline = { PIP_NO_INDEX: "1", PIP_FIND_LINKS: scratch() };
    expectShortError(trainArgs(scratch()), /pip.*(PIP_INDEX_URL|set PYTHON)/, { ...fresh(), ...offline });
  });

  it("with a wrong LIBTORCH", () => {
    expectShortError(trainArgs(scratch()), "has no lib/libtorch_cpu.so", { LIBTORCH: scratch() });
  });

  it("without a compiler", async () => {
    const { folder } = await (await import("../../src/runtime/libtorch.js")).findLibtorch(false, () => {});
    expectShortError(trainArgs(scratch()), /Install g\+\+.*CXX/, {
      ...fresh(),
      LIBTORCH: folder,
      CXX: "no-such-compiler",
    });
  });
});
