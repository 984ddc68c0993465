import { symlinkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { afterEach, describe, expect, it, vi } from "vitest";
import { findLibtorch } from "../../../src/engine/runtime/libtorch.js";
import { platformOf } from "../../../src/engine/runtime/platform.js";
import { Sandbox } from "../../../src/tasks/code/sandbox.js";
import { silent } from "../../../src/util/events.js";
import { expectShortError, trainArgs } from "../../support/commands.js";
import { scratch } from "../../support/files.js";

describe("setting the engine up says what to install or set", () => {
  const fresh = () => ({ GRPO_MA_CACHE: scratch(), LIBTORCH: "" });

  it("without a package index", () => {
    const offline = { PIP_NO_INDEX: "1", PIP_FIND_LINKS: scratch() };
    expectShortError(trainArgs(scratch()), /Cannot find torch-.*\n.*PIP_INDEX_URL.*LIBTORCH/, {
      ...fresh(),
      ...offline,
    });
  });

  it("with a wrong LIBTORCH", () => {
    expectShortError(trainArgs(scratch()), "has no lib/libtorch_cpu.so", { LIBTORCH: scratch() });
  });

  it("without a compiler", async () => {
    const { folder } = await findLibtorch(false, silent);
    expectShortError(trainArgs(scratch()), /Install g\+\+.*CXX/, {
      ...fresh(),
      LIBTORCH: folder,
      CXX: "no-such-compiler",
    });
  });
});

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

it.skipIf(process.env.LIBTORCH)("asks for the CUDA build on a machine whose cache has only the CPU's", async () => {
  const [cached, cache] = [dirname((await findLibtorch(false, silent)).folder), scratch()];
  symlinkSync(cached, join(cache, basename(cached)));
  vi.stubEnv("GRPO_MA_CACHE", cache).stubEnv("PIP_NO_INDEX", "1").stubEnv("PIP_FIND_LINKS", scratch());
  const notes = [];
  await findLibtorch(false, (event) => notes.push(event.message));
  await expect(findLibtorch(true, (event) => notes.push(event.message))).rejects.toThrow("Cannot find torch");
  expect(notes).toEqual([expect.stringContaining("with CUDA")]);
});

it("says what a platform lacks", async () => {
  expect(() => platformOf("win32-x64")).toThrow("WSL 2");
  expect(() => platformOf("darwin-x64")).toThrow("Node for arm64");
  vi.spyOn(process, "platform", "get").mockReturnValue("darwin");
  await expect(new Sandbox(true).verify()).rejects.toThrow("needs Linux");
});
