/**
 * Writes a model of about a million random weights, which `sft` can warm up on generated rows in minutes.
 *
 *     npx jiti scripts/small-model.ts FOLDER TASK...
 *
 * It is a Qwen2.5-VL for scenes of 112 pixels, or a Qwen2 if no task has images. Its tokens are bytes, the tasks' words,
 * and one for each line that all of a task's prompts have.
 */
import { join } from "node:path";
import { startEngine } from "../dist/engine/runtime/engine.js";
import { bridge } from "../dist/engine/tensor/bridge.js";
import { scope } from "../dist/engine/tensor/scope.js";
import { op, type Tensor, zeros } from "../dist/engine/tensor/tensor.js";
import { weightShapes } from "../dist/model/architecture.js";
import { openModel, WEIGHTS_FILE } from "../dist/model/hub/model.js";
import { writeTensors } from "../dist/model/hub/safetensors.js";
import { frameSentence } from "../dist/setup/encode.js";
import { tasksOf } from "../dist/setup/resolve.js";
import { RowReader } from "../dist/setup/row-reader.js";
import { must } from "../dist/util/errors.js";
import { silent } from "../dist/util/events.js";
import { writeJson } from "../dist/util/files.js";
import { buildFolder } from "../dist/util/folders.js";
import { range } from "../dist/util/numbers.js";

const SIDE = 112;
const CONTROLS = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"];
const TEMPLATE =
  "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}" +
  "{% for part in m.content %}{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>" +
  "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/** The vocabulary is built from training rows only. */
async function wordsOf(task: string, think: boolean): Promise<{ words: string[]; hasImages: boolean }> {
  const settings = { think, scenes: 100, sceneSize: SIDE };
  using reader = new RowReader(settings, await tasksOf(task, settings), false, silent);
  const dataset = await reader.read(undefined, "train", 100);
  const rows = range(dataset.count).map((index) => dataset.row(index));
  const lines = rows.map(({ messages }) => messages.flatMap(({ content }) => content.split("\n")));
  const fixed = must(lines[0]).filter((line) => lines.every((each) => each.includes(line)));
  const texts = lines.flat().filter((line) => !fixed.includes(line));
  for (const { row, task } of rows) texts.push(String((await task.task.demonstration?.(row)) ?? ""));
  const words = texts.flatMap((text) => text.match(/<\/?\w+>| ?[A-Za-z]{2,}|, /g) ?? []);
  return { words: [...fixed, ...words], hasImages: dataset.imageSizes.size > 0 };
}

function tokenizerOf(words: readonly string[]): object {
  // GPT-2's characters for the bytes: the printable ones stand for themselves.
  const printable = range(256).filter((byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173));
  const bytes = [...printable, ...range(256 - printable.length, 256)].map((code) => String.fromCodePoint(code));
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false };
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
  return {
    version: "1.0",
    added_tokens: [...CONTROLS, ...words].map((content, i) => ({
      id: 256 + i,
      content,
      special: i < CONTROLS.length,
      ...flags,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: null,
    decoder: byteLevel,
    model: { type: "BPE", vocab: Object.fromEntries(bytes.map((byte, id) => [byte, id])), merges: [] },
  };
}

function configOf(chat: number, hasImages: boolean): object {
  const sizes = {
    hidden_size: 128,
    intermediate_size: 320,
    num_hidden_layers: 4,
    num_attention_heads: 4,
    num_key_value_heads: 4,
  };
  const text = { ...sizes, vocab_size: chat, max_position_embeddings: 2048, eos_token_id: 257 };
  if (!hasImages) return { model_type: "qwen2", ...text, rope_theta: 100 };
  const tower = {
    depth: 2,
    hidden_size: 64,
    intermediate_size: 128,
    num_heads: 2,
    out_hidden_size: 128,
    window_size: 56,
  };
  return {
    model_type: "qwen2_5_vl",
    ...text,
    // Rows and columns get the slower frequencies, which must still turn within a grid of four.
    rope_theta: 4,
    rope_scaling: { type: "mrope", mrope_section: [4, 6, 6] },
    vision_config: { ...tower, fullatt_block_indexes: [1], rope_parameters: { rope_type: "axial", rope_theta: 16 } },
    vision_start_token_id: 258,
    image_token_id: 259,
    vision_end_token_id: 260,
  };
}

/** Biased queries and keys attend by position from the start, which is all that tells a patch where it is. */
function randomWeight(name: string, shape: readonly number[]): Tensor {
  const weight = zeros(shape, "float32", "cpu");
  if (name.endsWith(".bias")) return /(q_proj|k_proj|qkv)\.bias/.test(name) ? op("normal_", weight, 0, 1) : weight;
  if (shape.length === 1) return weight.add(1);
  const inputs = name.includes("embed_tokens") ? 1 : weight.count / weight.size(0);
  return op("normal_", weight, 0, 0.5 / Math.sqrt(inputs));
}

const [out, ...tasks] = process.argv.slice(2);
if (!out || tasks.length === 0) throw new Error("Usage: small-model.ts FOLDER TASK...");
const found = await Promise.all(tasks.flatMap((task) => [wordsOf(task, true), wordsOf(task, false)]));
const roles = ["system\n", "user\n", "assistant\n"];
const words = [
  ...new Set([...roles, frameSentence({ width: SIDE, height: SIDE }), ...found.flatMap((one) => one.words)]),
];
const hasImages = found.some((one) => one.hasImages);
await startEngine({ device: "cpu", dtype: "float32" }, silent);
await buildFolder(out, async (folder) => {
  writeJson(join(folder, "config.json"), configOf(256 + CONTROLS.length + words.length, hasImages));
  writeJson(join(folder, "tokenizer.json"), tokenizerOf(words));
  writeJson(join(folder, "tokenizer_config.json"), { eos_token: "<|im_end|>", chat_template: TEMPLATE });
  if (hasImages) writeJson(join(folder, "preprocessor_config.json"), { min_pixels: SIDE ** 2, max_pixels: SIDE ** 2 });
  const shapes = weightShapes((await openModel(folder, undefined, silent)).architecture);
  bridge().seed("cpu", 0);
  scope(() =>
    writeTensors(
      join(folder, WEIGHTS_FILE),
      new Map(Array.from(shapes, ([name, shape]) => [name, randomWeight(name, shape)])),
    ),
  );
});
console.log(`Wrote ${out}`);
