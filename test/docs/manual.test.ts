/** The manual's links, the files and flags that it names, and the code that it quotes. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { expect, it } from "vitest";
import { addFlags } from "../../src/cli/arguments.js";
import { flagsOf } from "../../src/cli/flags.js";
import { problemsOf } from "../../src/config/options.js";
import { schemas } from "../../src/config/schema.js";
import { blocksOf } from "../support/manual.js";

const read = (path) => readFileSync(path, "utf8");
const prose = (path) => read(path).replace(/^```.*?^```/gms, "");
const docs = readdirSync("docs").filter((name) => name.endsWith(".md"));
const pages = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", ...docs.map((name) => `docs/${name}`)];
const anchorsOf = (path) =>
  Array.from(prose(path).matchAll(/^#+ (.*)/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

it("links only to pages and headings that exist, and the README to every page", () => {
  const broken = pages.flatMap((page) =>
    Array.from(
      prose(page)
        .replace(/`[^`\n]*`/g, "code")
        .matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g),
    ).flatMap(([link, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      return existsSync(target) && (!anchor || anchorsOf(target).includes(anchor)) ? [] : [`${page}: ${link}`];
    }),
  );
  expect(broken).toEqual([]);
  expect(docs.filter((name) => !read("README.md").includes(`(docs/${name})`))).toEqual([]);
});

it("names only files that exist", () => {
  const named = pages.flatMap(
    (page) =>
      read(page).match(
        /(?<![\w/])(src|test|scripts|bench|native|recipes|examples)\/[a-z\d_./-]+\.(ts|mjs|py|sh|cpp|h|json|yaml)\b/g,
      ) ?? [],
  );
  expect(named.length).toBeGreaterThan(20);
  expect(named.filter((path) => !existsSync(path))).toEqual([]);
});

it("quotes the step as it is", () => {
  const [, quoted] = read("docs/development.md").match(/```ts\n(.*?)```/s);
  const linesOf = (code) =>
    code
      .split("\n")
      .map((line) => line.trim())
      .filter((line) => line && !line.startsWith("//"))
      .join("\n");
  expect(linesOf(read("src/train/grpo.ts"))).toContain(linesOf(quoted));
});

it("quotes the files that init writes", () => {
  const starter = (name) => read(join("examples/starter", name));
  const shown = [starter("task.ts"), starter("recipe.yaml"), starter("people.csv").split("\n").slice(0, 4).join("\n")];
  for (const text of shown) expect(read("docs/guide.md")).toContain(text);
});

it("gives only commands whose flags, values and recipes are valid, also where they are too large to run", () => {
  const scripts = pages.flatMap(blocksOf).filter(({ language }) => language === "bash");
  const lines = scripts.flatMap(({ text }) => text.replaceAll("\\\n", "").match(/(?<=\bgrpo-ma )[^#&;>\n]*/g) ?? []);
  expect(lines.length).toBeGreaterThan(20);
  for (const line of lines) {
    // A recipe outside the repository, or one with a variable in its name, cannot be read here.
    const [name, ...words] = line
      .trim()
      .split(/ +/)
      .filter((word) => !/^\w+\.yaml$|\$/.test(word));
    const parser = new Command().exitOverride().argument("[recipe]").option("--nproc <n>");
    const readOptions = addFlags(parser, name);
    parser.parse(words, { from: "user" });
    const options = readOptions(() => {});
    expect(name === "compare" ? [] : problemsOf(name, options), line).toEqual([]);
  }
});

it("names only flags that exist, but for those of other programs", () => {
  const ours = Object.keys(schemas)
    .flatMap(flagsOf)
    .map(({ long }) => long);
  const ofCommandLine = ["--help", "--json", "--nproc", "--version"];
  const ofOthers =
    /^--(gpus|api-|data-parallel|enable-|logprobs-mode|max-model-len|max-loras|mm-processor|rdzv-|served-model-name)/;
  const named = pages
    .filter((page) => page !== "CHANGELOG.md")
    .flatMap((page) => prose(page).match(/(?<=`)--[a-z][a-z\d-]*(?=[` ])/g) ?? []);
  expect(named.filter((flag) => ![...ours, ...ofCommandLine].includes(flag) && !ofOthers.test(flag))).toEqual([]);
});
