#!/usr/bin/env bash
# Installs the package in an empty project, as a user would, then trains with the command and with the typed library.
# It installs the file that `npm pack` makes, or with --git the last commit, from a git URL.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
project="$(mktemp -d)"
trap 'rm -rf "$project"' EXIT

case "${1:-}" in
  "") (cd "$root" && npm pack --silent --pack-destination "$project" >/dev/null) && source="$(echo "$project"/*.tgz)" ;;
  --git) source="git+file://$root#$(git -C "$root" rev-parse HEAD)" ;;
  *) echo "Usage: $0 [--git]" >&2 && exit 2 ;;
esac

# The packed file must need no compiler. So it gets a cache that has libtorch, to save the download, and no module.
if [ $# = 0 ]; then
  for torch in "${GRPO_MA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/grpo-ma}"/libtorch-*/torch; do
    copy="$project/cache/$(basename "$(dirname "$torch")")/torch"
    mkdir -p "$copy" && ln -s "$torch/lib" "$torch/include" "$copy"
  done
  unset LIBTORCH
  export GRPO_MA_CACHE="$project/cache" CXX=no-compiler PIP_NO_INDEX=1
fi

cd "$project"
echo '{ "private": true, "type": "module" }' >package.json
npm install --no-audit --no-fund --prefer-offline "${source:?npm pack failed}"
cp -r "$root/test/fixtures/qwen2/model" model
printf '{"question": "%s"}\n' hello there >rows.jsonl

cat >task.ts <<'END'
import { defineTask } from "grpo-ma";

export default defineTask<{ question: string }>({
  prompt: (row) => row.question,
  rewards: { accuracy: ({ completion }) => (completion.match(/[a-z]/g)?.length ?? 0) / (completion.length || 1) },
});
END

cat >main.ts <<'END'
import { evaluate, type TrainOptions, train } from "grpo-ma";
import task from "./task.js";

const common = { task, data: "rows.jsonl", maxThoughtTokens: 6, maxAnswerTokens: 4 };
const run = await train({ ...common, model: "model", out: "library-run", maxSteps: 1 });
const { rows } = await evaluate({ ...common, model: run.checkpoint });
if (run.step !== 1 || rows !== 2) throw new Error(`The library trained ${run.step} steps and scored ${rows} rows.`);

// @ts-expect-error: this fails to fail if the types have decayed to `any`.
export const wrong: TrainOptions["thoughts"] = "four";
END
cat >tsconfig.json <<'END'
{
  "compilerOptions": { "target": "ES2022", "module": "NodeNext", "strict": true, "skipLibCheck": false, "types": [] },
  "files": ["main.ts"]
}
END
"$root/node_modules/.bin/tsc"
node main.js

# The guide's path, with no code but the task file.
mkdir guide && cd guide
npx --no-install grpo-ma init
npx --no-install grpo-ma inspect recipe.yaml --model ../model --max-answer-tokens 4 >/dev/null
npx --no-install grpo-ma train recipe.yaml --model ../model --max-answer-tokens 4 --max-steps 1
npx --no-install grpo-ma eval --model runs/people --out rows.jsonl
test "$(wc -l <rows.jsonl)" = 20
npx --no-install grpo-ma export --model runs/people --out people-model
npx --no-install grpo-ma export --model runs/people --format gguf --out people.gguf
npx --no-install grpo-ma generate --model people-model --prompt hello --no-think --max-answer-tokens 4
echo "The package installs, trains, exports and imports with its types."
