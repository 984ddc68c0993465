/** The manual's links, the files that it names, and the code that it quotes. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";

const read = (path) => readFileSync(path, "utf8");
const prose = (path) => read(path).replace(/^```.*?^```/gms, "");
const docs = readdirSync("docs").filter((name) => name.endsWith(".md"));
const pages = ["README.md", "CONTRIBUTING.md", ...docs.map((name) => `docs/${name}`)];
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
  const [, quoted] = read("docs/step.md").match(/```ts\n(.*?)```/s);
  const linesOf = (code) =>
    code
      .split("\n")
      .map((line) => line.trim())
      .filter((line) => line && !line.startsWith("//"))
      .join("\n");
  expect(linesOf(read("src/train/grpo.ts"))).toContain(linesOf(quoted));
});
