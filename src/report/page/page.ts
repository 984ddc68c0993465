/** The frame of a report: one file, which may load nothing and run no script but its own. */
import { hash } from "node:crypto";
import { createRequire } from "node:module";
import { relative, sep } from "node:path";
import { readText } from "../../util/files.js";
import { Markup, markup } from "./markup.js";
import { STYLE } from "./style.js";

export const REPORT_FILE = "report.html";

const SCRIPTS = ["chart", "tree", "row"];

const installed = (file: string): string => readText(createRequire(import.meta.url).resolve(file));

/** The address of a file, for a page in the folder `base`. */
export const linkTo = (base: string, path: string): string =>
  relative(base, path).split(sep).map(encodeURIComponent).join("/");

export function page(title: string, body: Markup): string {
  const scripts = [
    `/*\n${installed("uplot/LICENSE")}*/\n${installed("uplot/dist/uPlot.iife.min.js")}`,
    ...SCRIPTS.map((name) => installed(`../../../dist/report/browser/${name}-script.js`)),
    // A browser hashes a script after it has changed the line ends.
  ].map((script) => script.replace(/\r\n?/g, "\n"));
  const allowed = scripts.map((script) => `'sha256-${hash("sha256", script, "base64")}'`).join(" ");
  const policy = `default-src 'none'; script-src ${allowed}; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'`;
  const [library, ...own] = scripts.map((script) => new Markup(script));
  return markup`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title} · grpo-ma</title>
<style>${new Markup(installed("uplot/dist/uPlot.min.css") + STYLE)}</style>
</head>
<body>
<main><h1>${title}</h1>
${body}
</main>
<script>${library}</script>
${own.map((script) => markup`<script type="module">${script}</script>`)}
</body>
</html>
`.source;
}
