#!/usr/bin/env bash
# A new project with nothing but Node installs the packed file, trains a pretrained model from an empty cache, exports
# GGUF, and gets the trained behaviour from node-llama-cpp. It takes a packed file, or packs this clone.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
project="$(mktemp -d)"
trap 'rm -rf "$project"' EXIT
if [ $# -gt 0 ]; then cp "$1" "$project"; else (cd "$root" && npm pack --silent --pack-destination "$project" >/dev/null); fi

cd "$project"
mkdir bin app
for tool in node npm npx sh flock; do if command -v "$tool" >/dev/null; then ln -s "$(command -v "$tool")" bin; fi; done
alone() { env -u LIBTORCH -u CXX -u PYTHON PATH="$project/bin" GRPO_MA_CACHE="$project/cache" "$@"; }
echo '{ "private": true, "type": "module" }' | tee package.json >app/package.json

cat >task.ts <<'END'
import { defineTask } from "grpo-ma";

const cities = "Paris Rome Oslo Lima Cairo Tokyo Delhi Quito Berlin Madrid Dublin Vienna".split(" ");

export default defineTask<{ city: string }>({
  system: "You fill in forms.",
  prompt: ({ city }) => `I live in ${city}.`,
  demonstration: ({ city }) => `<answer>{"city": "${city}"}</answer>`,
  rewards: { accuracy: ({ row, answer }) => answer === `{"city": "${row.city}"}` },
  generate: (split) => (split === "train" ? cities : ["Athens"]).map((city) => ({ city })),
});
END
cat >app/ask.js <<'END'
import { getLlama, JinjaTemplateChatWrapper, LlamaChatSession } from "node-llama-cpp";

const llama = await getLlama({ gpu: false, build: "never", maxThreads: 1 });
const model = await llama.loadModel({ modelPath: process.argv[2] });
const { tokenizer, grpo_ma } = model.fileInfo.metadata;
const session = new LlamaChatSession({
  contextSequence: (await model.createContext({ contextSize: 256 })).getSequence(),
  chatWrapper: new JinjaTemplateChatWrapper({ template: tokenizer.chat_template }),
  systemPrompt: grpo_ma?.system_prompt,
});
console.log(await session.prompt("I live in Lisbon.", { repeatPenalty: false, maxTokens: 24 }));
END

alone npm install --no-audit --no-fund --prefer-offline ./*.tgz
# Its other builds, for GPUs, are large.
binary="@node-llama-cpp/$(node -p '({ darwin: "mac-arm64-metal" })[process.platform] ?? "linux-" + process.arch')"
(cd app && alone npm install --no-audit --no-fund --prefer-offline --ignore-scripts --omit=optional node-llama-cpp@3 "$binary@3")

base=HuggingFaceTB/SmolLM2-135M-Instruct
small=(--task task.ts --prompts-per-step 4 --max-answer-tokens 24 --no-think --lora-r 8)
start=$SECONDS
alone npx --no-install grpo-ma train --model "$base" "${small[@]}" --max-steps 1 --thoughts 2 --out first
echo "The first step ended $((SECONDS - start)) s after the command began, with $(du -sm cache | cut -f1) MB in the cache."

# The base model never writes this form, so it would earn no reward to learn from. A short warm-up comes first.
alone npx --no-install grpo-ma sft --model "$base" "${small[@]}" --max-steps 14 --learning-rate 2e-3 --out warm
alone npx --no-install grpo-ma train --model warm "${small[@]}" --max-steps 2 --thoughts 2 --out run
alone npx --no-install grpo-ma export --model run --format gguf --save-dtype q8_0 --out trained.gguf
alone npx --no-install grpo-ma export --model "$base" --format gguf --save-dtype q8_0 --system-prompt "You fill in forms." --out base.gguf

wanted='<answer>{"city": "Lisbon"}</answer>'
before="$(alone node app/ask.js base.gguf)"
after="$(alone node app/ask.js trained.gguf)"
printf 'Before training: %s\nAfter training: %s\n' "$before" "$after"
[ "$before" != "$wanted" ]
[ "$after" = "$wanted" ]
echo "With Node alone, the package installs, trains and exports a model that node-llama-cpp runs as it was trained."
