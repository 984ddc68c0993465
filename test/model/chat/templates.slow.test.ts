/** Published chat templates, which TRL ships, SentencePiece tokenizers and recipes, against Transformers and TRL. */
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { given, parseSettings } from "../../../src/config/options.js";
import { readRecipe, respell } from "../../../src/config/recipe.js";
import { TRL_DEFAULTS } from "../../../src/config/trl-keys.js";
import { toMessages } from "../../../src/scoring/messages.js";
import {
  CONVERSATIONS,
  chatOf,
  publishedFolder,
  sentencePieceModel,
  transformersPrompts,
  withTemplate,
} from "../../support/chats.js";
import { file, fixture } from "../../support/files.js";

const python = process.env.GRPO_MA_PYTHON;
const run = (...words) => execFileSync(python, words, { encoding: "utf8", maxBuffer: 1e9 });
const FAMILIES = /^(qwen(2|3(?!_coder))|llama3|smollm|gemma[34]|lfm2(?!.*vl)|olmo3|mistral(_v\d)?\.|phi|deepseek_r1)/;

it.skipIf(!python)("gives Transformers' token ids", { timeout: 120_000 }, async () => {
  const folder = publishedFolder();
  const published = readdirSync(folder)
    .filter((name) => FAMILIES.test(name) && !name.includes("training"))
    .map((name) => ({ name, template: join(folder, name) }))
    .map((source) => ({
      ...source,
      model: fixture("qwen3", "model"),
      ours: withTemplate(readFileSync(source.template, "utf8")),
    }));
  const pieces = [{}, { legacy: false }, { legacy: true }, { legacy: false, add_prefix_space: false }].map(
    (config) => ({
      name: JSON.stringify(config),
      model: sentencePieceModel(config),
    }),
  );
  const cases = [...published, ...pieces].flatMap((source) =>
    Object.entries(CONVERSATIONS).map(([title, [messages, kwargs = {}]]) => ({ ...source, title, messages, kwargs })),
  );
  const wanted = transformersPrompts(cases);
  expect(wanted.filter(Boolean).length).toBeGreaterThan(0.8 * cases.length);
  for (const [i, { name, title, model, ours = model, messages, kwargs }] of cases.entries()) {
    if (!wanted[i]) continue;
    const chat = await chatOf(
      ours,
      kwargs.enable_thinking === false ? { think: false } : { chatTemplateKwargs: kwargs },
    );
    const shown = (ids) => [chat.tokenizer.decode(ids), ids.join()];
    expect.soft(shown(chat.prompt(toMessages(messages))), `${name}: ${title}`).toEqual(shown(wanted[i]));
  }
});

it.skipIf(!python)("knows TRL's defaults, and every key of its recipes", () => {
  // Reading the source spares the import of TRL and PyTorch.
  const script = `import ast, importlib.util as u, json
fields = {}
for package, path in [("transformers", "training_args"), ("trl", "trainer/base_config"), ("trl", "trainer/grpo_config"), ("trl", "trainer/model_config")]:
    tree = ast.parse(open(f"{u.find_spec(package).submodule_search_locations[0]}/{path}.py").read())
    for node in (node for each in tree.body if isinstance(each, ast.ClassDef) for node in each.body):
        if isinstance(node, ast.AnnAssign) and isinstance(node.value, ast.Call):
            fields[node.target.id] = next((ast.literal_eval(k.value) for k in node.value.keywords if k.arg == "default" and not isinstance(k.value, ast.Name)), None)
print(json.dumps(fields))`;
  const theirs = JSON.parse(run("-c", script));
  theirs.epsilon_high ??= theirs.epsilon;
  const { values, problems } = respell(theirs);
  expect(problems).toEqual([]);
  const required = { model: "m", out: "o" };
  const ours = { ...parseSettings("train", required), loraR: 16, loraAlpha: 32 };
  const differing = Object.entries(parseSettings("train", { ...given(values, "train"), ...required })).filter(
    ([key, value]) => JSON.stringify(value) !== JSON.stringify(ours[key]),
  );
  expect(Object.fromEntries(differing)).toEqual(TRL_DEFAULTS);
  expect(() => readRecipe(file("defaults.json", JSON.stringify(theirs)), "train")).not.toThrow();
});
