/** All that differs between Linux and macOS, and between processors. The system calls are in native/bridge/platform.h. */
import { constants, existsSync, readFileSync } from "node:fs";
import { UserError } from "../../util/errors.js";

export interface Platform {
  /** The system and the processor in Node's words, as in linux-x64. */
  name: string;
  arch: string;
  /** The file extension of a shared library. */
  extension: string;
  /** What stands for a module's own folder in its run path. */
  origin: string;
  compileFlags: string[];
  linkFlags: string[];
  /** The flags of each instruction set that the kernels are compiled for. One is chosen at run time. Every 64-bit Arm has NEON. */
  instructionSets: string[][];
  compilerAdvice: string;
}

const linux = {
  extension: "so",
  origin: "$ORIGIN",
  compileFlags: ["-fopenmp"],
  linkFlags: ["-fopenmp", "-ldl"],
  compilerAdvice: "Install g++ 12 or later (apt install g++), or set CXX to a compiler with C++20 and OpenMP.",
};

const PLATFORMS: Platform[] = [
  {
    ...linux,
    name: "linux-x64",
    arch: "x64",
    instructionSets: [
      ["-mavx2", "-mfma"],
      ["-mavx512f", "-mfma"],
    ],
  },
  { ...linux, name: "linux-arm64", arch: "arm64", instructionSets: [[]] },
  {
    name: "darwin-arm64",
    arch: "arm64",
    extension: "dylib",
    origin: "@loader_path",
    // Apple's compiler refuses a bare -fopenmp, since it ships no OpenMP library. PyTorch's wheel has one, and its header.
    compileFlags: ["-Xclang", "-fopenmp", "-mmacosx-version-min=14.0"],
    // Node's functions and OpenMP's are found in the process. The wheel's libomp names a folder that no user has.
    linkFlags: ["-undefined", "dynamic_lookup", "-mmacosx-version-min=14.0"],
    instructionSets: [[]],
    compilerAdvice: "Install Apple's compiler (xcode-select --install), or set CXX to one with C++20.",
  },
];

/** Returns this machine's platform, unless another is named. */
export function platformOf(name = `${process.platform}-${process.arch}`): Platform {
  const platform = PLATFORMS.find((known) => known.name === name);
  if (platform) return platform;
  const advice = { "darwin-x64": " On Apple silicon, install Node for arm64." }[name] ?? " On Windows, use WSL 2.";
  throw new UserError(
    `grpo-ma runs models on ${PLATFORMS.map((known) => known.name).join(", ")}, and this is ${name}.${advice}`,
  );
}

/** Throws on any system but Linux, with a message that begins with `feature`. */
export function requireLinux(feature: string): void {
  if (process.platform !== "linux")
    throw new UserError(`${feature} needs Linux. On a Mac, run it in a Linux container.`);
}

/** Whether Linux lists AVX-512's or AMX's bf16 instructions, or Arm's. libtorch for macOS has no oneDNN to use them. */
export function hasBf16Instructions(): boolean {
  return existsSync("/proc/cpuinfo") && /\b(avx512_|amx_)?bf16\b/.test(readFileSync("/proc/cpuinfo", "utf8"));
}

const O_EXLOCK = 0x20;

/** macOS has no flock program, but these flags of open(2) take the same lock, or fail with EAGAIN. */
export function lockingOpenFlags(): number | undefined {
  const { O_WRONLY, O_CREAT, O_NONBLOCK } = constants;
  return process.platform === "darwin" ? O_WRONLY | O_CREAT | O_NONBLOCK | O_EXLOCK : undefined;
}
