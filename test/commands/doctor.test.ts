import { homedir } from "node:os";
import { expect, it, vi } from "vitest";
import { redacted } from "../../src/commands/doctor.js";
import { failures } from "../support/doctor.js";
import { cli } from "../support/runs.js";

const NAMES = ["driver", "engine", "memory", "sandbox", "fast paths", "training", "speed"];

it("passes on the CPU, and prints its checks as JSON", () => {
  const { status, stdout } = cli(["doctor", "--device", "cpu", "--json"]);
  const result = JSON.parse(stdout);
  const checks = NAMES.map((name) => ({ name, ok: expect.any(Boolean), detail: expect.any(String) }));
  expect(result).toEqual({ ok: status === 0, checks });
  expect([failures(result), result.ok]).toEqual([{}, true]);
});

it("exits with 1 if the engine cannot start, still checks the sandbox, and names no home folder", () => {
  const { status, stdout } = cli(["doctor"], { LIBTORCH: `${homedir()}/no-torch`, PATH: "/nowhere" });
  expect(status).toBe(1);
  expect(stdout).toMatch(
    /^FAIL +engine .*~\/no-torch has no.*^ok +sandbox +none, which only the code task needs.*apt install.*bug report/ms,
  );
  expect(stdout).not.toContain(`${homedir()}/`);
});

it("hides secrets and passwords in addresses", () => {
  vi.stubEnv("HF_TOKEN", "hf_abcdefgh");
  expect(redacted("hf_abcdefgh at https://me:p@ss@index.example/simple")).toBe(
    "*** at https://***@index.example/simple",
  );
  vi.unstubAllEnvs();
});
