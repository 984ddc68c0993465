/** A failure of the sandbox or of a row's tests is an error, and only a program's own failure scores 0. */
import { execFileSync } from "node:child_process";
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { hasSandbox, marks } from "../../support/code.js";

const ECHO = { question: "Echo.", tests: [{ input: "5", output: "5" }] };
const TWICE = { prompt: "def twice(x):\n    pass\n", entry_point: "twice", test: "def check(f): assert f(2) == 4" };
const RIGHT = new Map([
  [ECHO, "print(input())"],
  [TWICE, "def twice(x): return 2 * x"],
]);

/** Puts a bwrap on the PATH that is the real one for its first `sound` calls, and then runs `script`. */
function breakAfter(sound, script) {
  const real = execFileSync("sh", ["-c", "command -v bwrap"], { encoding: "utf8" }).trim();
  // Under root the sandbox runs as nobody, who must be able to use the folder.
  const folder = mkdtempSync(join(tmpdir(), "bwrap-"));
  chmodSync(folder, 0o777);
  const wrapper = `#!/bin/sh
    real=${real}
    for i in $(seq ${sound}); do mkdir ${folder}/$i 2>/dev/null && exec $real "$@"; done
    ${script}`;
  writeFileSync(join(folder, "bwrap"), wrapper, { mode: 0o755 });
  vi.stubEnv("PATH", `${folder}:${process.env.PATH}`);
  onTestFinished(() => {
    vi.unstubAllEnvs();
    rmSync(folder, { recursive: true });
  });
}

describe.runIf(hasSandbox)("the code task", () => {
  // The first call is the check, the second parses the program, and the others run it and its checker.
  it.each([
    [1, ECHO, "echo 'bwrap: No space left on device' >&2; exit 1", "did not start: bwrap: No space left on device"],
    [2, ECHO, "exit 0", "did not start: status 0"],
    [2, ECHO, 'exec $real --ro-bind /no/such/folder /x "$@"', "did not start: bwrap: .*/no/such/folder"],
    [3, TWICE, "exit 1", "did not start: status 1"],
    [2, ECHO, '$real "$@"; kill -KILL $$', "was ended from outside, by SIGKILL"],
  ])("fails if bubblewrap does after %d calls (%#)", async (sound, row, script, message) => {
    breakAfter(sound, script);
    await expect(marks([row], [RIGHT.get(row)])).rejects.toThrow(new RegExp(`line 1: the sandbox ${message}`));
  });

  it("does not count a slow start against the program", async () => {
    breakAfter(2, 'sleep 6.2; exec $real "$@"');
    expect(await marks([ECHO], [RIGHT.get(ECHO)])).toEqual(["11"]);
  });

  it("gives 0 to a program that fails as a sandbox would", async () => {
    const programs = ["import sys\nsys.exit('bwrap: No permissions')", "import os\nos.kill(os.getpid(), 9)"];
    expect(await marks([ECHO], programs)).toEqual(["10", "10"]);
    expect(await marks([TWICE], programs)).toEqual(["10", "10"]);
  });

  it.each([
    ["import no_such_module", "ModuleNotFoundError"],
    ["def check(f) assert f(2) == 4", "SyntaxError"],
  ])("fails on the test %j, which no program could pass", async (test, error) => {
    await expect(marks([{ ...TWICE, test }], [RIGHT.get(TWICE)])).rejects.toThrow(
      new RegExp(`line 1: its tests fail before they call the program.*${error}`),
    );
  });
});
