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
  const value = (name: string): string => section.querySelector<HTMLInputElement>(`[name=${name}]`)?.value ?? "";
  const evaluations = Array.from(section.querySelectorAll<HTMLTemplateElement>("template[data-step]"), (template) => ({
    step: template.dataset.step,
    tables: template.content.firstElementChild as Element,
    rows: Array.from(template.content.querySelectorAll("article"), (view) => {
      const texts = Array.from(view.querySelectorAll(".name, .text"), ({ textContent }) => textContent);
      return { ...(JSON.parse(view.dataset.entry ?? "") as RowEntry), view, text: texts.join("\n").toLowerCase() };
    }),
  }));
  const [breakdown, list, more] = [part(".breakdown"), part(".found"), part(".more")];
  let found: HTMLElement[] = [];
  /** The id of the group that the rows are filtered by. */
  let group: string | undefined;

  /** Shows more of the rows that were found, and returns the first of them. */
  const extend = (count: number): HTMLElement | undefined => {
    const shown = list.childElementCount;
    const views = found.slice(shown, shown + count).map((view) => view.cloneNode(true) as HTMLElement);
    for (const holder of views.map((view) => view.querySelector<HTMLElement>(".pictures")))
      holder?.append((part(`#${holder.dataset.id}`) as HTMLTemplateElement).content.cloneNode(true));
    list.append(...views);
    more.hidden = list.childElementCount === found.length;
    return views[0];
  };
  const search = (): void => {
    const evaluation = evaluations.find(({ step }) => step === value("step")) ?? evaluations[0];
    if (!evaluation) return;
    const { tables, rows } = evaluation;
    if (breakdown.firstChild !== tables) breakdown.replaceChildren(tables);
    const buttons = Array.from(tables.querySelectorAll("button"));
    const pressed = buttons.find((button) => button.value === group);
    for (const button of buttons) button.setAttribute("aria-pressed", String(button === pressed));
    const [words, filter, order] = [value("words").trim().toLowerCase(), FILTERS[value("show")], ORDERS[value("sort")]];
    const matches = rows.filter(
      (row) => row.text.includes(words) && (filter?.(row) ?? true) && (!pressed || row.groups.includes(pressed.value)),
    );
    if (order) matches.sort((a, b) => order(a) - order(b) || 0);
    found = matches.map(({ view }) => view);
    part("output").textContent = `${found.length} of ${rows.length} rows${pressed ? `, where ${pressed.title}` : ""}`;
    list.replaceChildren();
    extend(FIRST_ROWS);
  };
  part(".controls").addEventListener("input", search);
  breakdown.addEventListener("click", ({ target }) => {
    const button = (target as Element).closest("button");
    if (!button) return;
    group = group === button.value ? undefined : button.value;
    search();
    if (group) (list.firstElementChild ?? list).querySelector("header")?.scrollIntoView({ block: "nearest" });
  });
  // The button moves down or disappears, so the keyboard goes on from the first new row.
  more.addEventListener("click", () => extend(MORE_ROWS)?.focus());
  search();
}

const section = document.querySelector<HTMLElement>("#rows");
if (section) browse(section);
