/** HTML and SVG in which every value is text, unless it is itself markup. */

export class Markup {
  constructor(readonly source: string) {}
}

type Part = Markup | string | number | false | undefined | readonly Part[];

const CONTROL_PICTURES = 0x2400;

/** HTML drops some control characters and XML forbids them, so they are shown as symbols. */
function escaped(sign: string): string {
  const code = sign.charCodeAt(0);
  return `&#${code < 0x20 ? CONTROL_PICTURES + code : code < 0x7f ? code : 0xfffd};`;
}

function sourceOf(part: Part): string {
  if (part instanceof Markup) return part.source;
  if (Array.isArray(part)) return part.map(sourceOf).join("");
  return part === false || part === undefined
    ? ""
    : String(part).replace(/[&<>"'\ufffe\uffff]|[^\P{Cc}\n\t]/gu, escaped);
}

export function markup(strings: TemplateStringsArray, ...parts: Part[]): Markup {
  return new Markup(strings.map((string, i) => string + sourceOf(parts[i])).join(""));
}

export const code = (words: string): Markup => markup`<code>${words}</code>`;

/** A paragraph as one line for a terminal. Its control characters stay symbols, so they cannot command the terminal. */
export function plainText({ source }: Markup): string {
  return source
    .replace(/<[^>]*>/g, "")
    .replace(/&#(\d+);/g, (_, number) => String.fromCharCode(Number(number)))
    .replaceAll("\n", " ")
    .trim();
}

/** Sentences with a space between them. Those that are false or empty are left out. */
export function sentences(...all: (Markup | string | false | undefined)[]): Markup {
  return markup`${all.filter(Boolean).map((sentence, i) => [i > 0 && " ", sentence])}`;
}

/** A table whose first row is its header, which must be plain text. */
export function table([header = [], ...rows]: readonly (readonly Part[])[]): Markup {
  // In a narrow window the cells of a row stand one below another, each with its column's name.
  const body = rows.map(
    (row) => markup`<tr>${row.map((cell, i) => markup`<td data-name="${header[i]}">${cell}</td>`)}</tr>`,
  );
  return markup`<div class="scroll"><table><tr>${header.map((cell) => markup`<th>${cell}</th>`)}</tr>${body}</table></div>`;
}
