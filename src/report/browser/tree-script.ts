/// <reference lib="dom" />
/** Finds and shows a rollout tree. The address names the tree, so that Back, Forward and a reload agree with the picker. */
import type { TreeEntry } from "../run/trees.js";

/** Sort keys. The tree with the lowest key comes first, and a tree with no reward last. */
const ORDERS: Record<string, (tree: TreeEntry) => number> = {
  lowest: ({ reward }) => reward ?? Infinity,
  highest: ({ reward }) => -(reward ?? -Infinity),
  spread: ({ spread }) => -spread,
};

function browse(section: HTMLElement): void {
  const field = (name: string): HTMLInputElement => section.querySelector(`[name=${name}]`) as HTMLInputElement;
  const part = (selector: string): HTMLElement => section.querySelector(selector) as HTMLElement;
  const picker = part("nav select") as HTMLSelectElement;
  const [words, least, most, differs] = [field("words"), field("least"), field("most"), field("differs")];
  const trees = Array.from(section.querySelectorAll("template"), ({ dataset, content }) => {
    const entry: TreeEntry = JSON.parse(dataset.entry ?? "");
    const prompt = content.querySelectorAll(".prompt .text");
    const searched = Array.from(prompt.length > 0 ? prompt : content.querySelectorAll(".text"));
    return { ...entry, content, text: searched.map(({ textContent }) => textContent?.toLowerCase()).join("\n") };
  });
  const matches = ({ text, reward, isFlat }: (typeof trees)[number]): boolean =>
    text.includes(words.value.trim().toLowerCase()) &&
    (least.value === "" || (reward ?? -Infinity) >= least.valueAsNumber) &&
    (most.value === "" || (reward ?? Infinity) <= most.valueAsNumber) &&
    !(differs.checked && isFlat);
  const addressed = () =>
    trees.find(({ key }) => `#${key}` === location.hash) ?? trees.find(({ key }) => key === section.dataset.opening);

  const show = (fromFirst = false): void => {
    const [found, wanted] = [trees.filter(matches), addressed()];
    const order = ORDERS[field("order").value];
    if (order) found.sort((a, b) => order(a) - order(b) || 0);
    const tree = found.find((candidate) => candidate === wanted && !fromFirst) ?? found[0];
    if (tree && tree !== wanted) history.replaceState(null, "", `#${tree.key}`);
    picker.replaceChildren(...found.map(({ label, key }) => new Option(label, key, false, key === tree?.key)));
    part("output").textContent = `${found.length} of ${trees.length} trees`;
    part("#tree").replaceChildren(tree?.content.cloneNode(true) ?? "No tree matches.");
  };
  const followAddress = (): void => {
    const tree = addressed();
    if (tree && !matches(tree)) [words.value, least.value, most.value, differs.checked] = ["", "", "", false];
    show();
  };
  const move = (by: number): void => {
    const option = picker.options[picker.selectedIndex + by];
    if (!option) return;
    history.pushState(null, "", `#${option.value}`);
    show();
  };
  picker.addEventListener("change", () => move(0));
  part("#earlier").addEventListener("click", () => move(-1));
  part("#later").addEventListener("click", () => move(1));
  part(".controls").addEventListener("input", ({ target }) => show(target === field("order")));
  for (const type of ["hashchange", "pageshow"]) addEventListener(type, followAddress);
  followAddress();

  // No element has a tree's key as its id, so the browser does not scroll to it. Charts get their heights in the first frame.
  const reveal = (): void => {
    const { top, bottom } = section.getBoundingClientRect();
    if (location.hash === `#${addressed()?.key}` && (top > innerHeight / 2 || bottom < 0)) section.scrollIntoView();
  };
  addEventListener("hashchange", reveal);
  requestAnimationFrame(() => requestAnimationFrame(reveal));
}

const section = document.querySelector<HTMLElement>("#trees");
if (section) browse(section);
