/// <reference lib="dom" />
/** Searches, filters and sorts the evaluated rows, which lie inert in a template until they are shown. */
import type { RowEntry } from "../run/row-browser.js";

const FIRST_ROWS = 5;
const MORE_ROWS = 25;

const FILTERS: Record<string, (row: RowEntry) => boolean> = {
  worse: ({ gain }) => gain !== null && gain < 0,
  better: ({ gain }) => gain !== null && gain > 0,
  same: ({ gain }) => gain === 0,
  wrong: ({ isWrong }) => isWrong,
};

/** Sort keys. The row with the lowest key comes first, and a row with no score last. */
const ORDERS: Record<string, (row: RowEntry) => number> = {
  loss: ({ gain }) => gain ?? Infinity,
  gain: ({ gain }) => -(gain ?? -Infinity),
  worst: ({ score }) => score ?? Infinity,
  best: ({ score }) => -(score ?? -Infinity),
};

function browse(section: HTMLElement): void {
  const part = (selector: string): HTMLElement => section.querySelector(selector) as HTMLElement;
  const value = (name: string): string => (part(`[name=${name}]`) as HTMLInputElement).value;
  const rows = Array.from((part("template") as HTMLTemplateElement).content.querySelectorAll("article"), (view) => {
    const texts = Array.from(view.querySelectorAll(".name, .text"), ({ textContent }) => textContent);
    return { ...(JSON.parse(view.dataset.entry ?? "") as RowEntry), view, text: texts.join("\n").toLowerCase() };
  });
  const [list, more] = [part(".found"), part("button")];
  let found = rows;

  const extend = (count: number): void => {
    const shown = list.childElementCount;
    list.append(...found.slice(shown, shown + count).map(({ view }) => view.cloneNode(true)));
    more.hidden = list.childElementCount === found.length;
  };
  const search = (): void => {
    const [words, filter, order] = [value("words").trim().toLowerCase(), FILTERS[value("show")], ORDERS[value("sort")]];
    found = rows.filter((row) => row.text.includes(words) && (filter?.(row) ?? true));
    if (order) found.sort((a, b) => order(a) - order(b) || 0);
    part("output").textContent = `${found.length} of ${rows.length} rows`;
    list.replaceChildren();
    extend(FIRST_ROWS);
  };
  part(".controls").addEventListener("input", search);
  more.addEventListener("click", () => extend(MORE_ROWS));
  search();
}

const section = document.querySelector<HTMLElement>("#rows");
if (section) browse(section);
