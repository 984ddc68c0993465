import { MARK_COLOURS } from "../../images/marks.js";

const ROLES = Object.entries(MARK_COLOURS)
  .map(([role, colour]) => `--${role}: rgb(${colour});`)
  .join(" ");

export const STYLE = `
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2330; --soft: #5b6675; --line: #dde1e7;
  --good: #12804a; --bad: #c7362f; --focus: #2a78c9; ${ROLES} }
@media (prefers-color-scheme: dark) {
  :root { --page: #12161c; --card: #1b212a; --ink: #e4e8ee; --soft: #9aa5b4; --line: #303946; --good: #4cc987; --bad: #ff7b72; --focus: #6cb0f5; }
}
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--ink); font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
main { max-width: 1240px; margin: auto; padding: 28px 20px 60px; }
h1 { margin: 0; font-size: 26px; }
h2, summary { margin: 30px 0 10px; font-size: 19px; font-weight: 700; }
h3 { margin: 0; font-size: 15px; }
summary { cursor: pointer; }
details:not([open]) > div { display: none; }
p { margin: 2px 0 10px; color: var(--soft); }
a { color: inherit; }
code { display: inline-block; font: 0.9em ui-monospace, monospace; }
[hidden] { display: none !important; }
:focus-visible { outline: 2px solid var(--focus); outline-offset: -2px; }
.verdict, .tiles > div, figure, .scroll, .prompt, .node { background: var(--card); border: 1px solid var(--line); border-radius: 8px; }
.help { font-size: 13px; }

.verdict { margin: 16px 0 8px; padding: 6px 18px; border-left: 4px solid var(--sign, var(--line)); }
.verdict :is(p, li) { max-width: 100ch; margin: 10px 0; color: var(--ink); }
.verdict h2 { margin: 14px 0 0; font-size: 15px; }
.verdict ul { margin: 0; padding-left: 20px; }
.terms { margin: 0 0 12px; padding: 0; color: var(--soft); font-size: 13px; list-style: none; }

.tiles { display: flex; flex-wrap: wrap; gap: 12px; margin: 12px 0 0; }
.tiles > div { flex: 1 1 160px; padding: 10px 14px; }
dt { color: var(--soft); font-size: 13px; }
dd { margin: 0; font-size: 17px; font-weight: 600; }
dd + dd { color: var(--soft); font-size: 12.5px; font-weight: 400; }

.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)); gap: 12px; }
figure { display: grid; grid-template: subgrid / minmax(0, 1fr); grid-row: span 2; gap: 0; margin: 0; padding: 12px 14px 6px; min-width: 0; }
figcaption p { margin: 0; font-size: 13px; }
.chart { color: var(--soft); overflow: hidden; }
.uplot { font-family: inherit; }
.u-legend { font-size: 12.5px; font-variant-numeric: tabular-nums; }
.u-legend th { font-weight: 400; }
.u-legend .u-value { color: var(--ink); }
.u-legend .u-marker { width: 10px; height: 10px; border-radius: 2px; }
.u-legend .u-series > * { padding: 1px 2px; }
.u-legend .unlisted, .u-legend .u-series:first-child .u-marker { display: none; }
.u-over { touch-action: pan-y; }
.u-select { background: #8883; }

.scroll { overflow-x: auto; margin-bottom: 10px; }
.scroll table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
.scroll :is(th, td) { padding: 7px 14px; text-align: right; }
.scroll :is(th, td):first-child, .settings .scroll :is(th, td) { text-align: left; }
.scroll th { color: var(--soft); font-size: 13px; font-weight: 600; }
.scroll td { border-top: 1px solid var(--line); white-space: nowrap; }
.scroll td:first-child { font-weight: 600; }
.settings .scroll td { white-space: pre-wrap; overflow-wrap: anywhere; }
.settings .scroll td:first-child { width: 30%; }

nav { display: flex; gap: 8px; margin-bottom: 10px; }
.controls { display: flex; flex-wrap: wrap; align-items: end; gap: 8px 12px; margin-bottom: 10px; color: var(--soft); font-size: 13px; }
.controls label { display: grid; flex: 1 1 165px; }
.controls .wide, .controls label:has([name=step]) { flex: 3 1 260px; }
.controls :is(.tick, output) { display: flex; flex: none; align-items: center; gap: 4px; min-height: 38px; }
.controls :is(select, input:not([type=checkbox])) { width: 100%; height: 38px; color: var(--ink); font-size: 16px; }
button, select, input { padding: 6px 12px; border: 1px solid var(--line); border-radius: 6px; background: var(--card); color: inherit; font: inherit; }
button { flex: none; }
select { min-width: 0; }
#tree h3 { margin-bottom: 6px; }
.text { max-height: 16em; overflow-y: auto; white-space: pre-wrap; font: 13px/1.45 ui-monospace, monospace; }
.text:empty::before { content: "empty"; color: var(--soft); font-style: italic; }
.prompt { display: flex; flex-wrap: wrap; gap: 14px; padding: 12px 14px; }
.prompt > div { flex: 1 1 300px; }
.prompt svg { width: 260px; max-height: 320px; }
.prompt p, .facts { margin: 0; color: var(--soft); font-size: 12.5px; }
.branch { display: grid; grid-template-columns: minmax(0, 1fr) minmax(0, 2fr); gap: 16px; grid-column: 1 / -1; }
.children { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 175px), 1fr)); gap: 8px; position: relative; }
.branch > .children::before { content: ""; position: absolute; top: 20px; left: -16px; width: 16px; border-top: 2px solid var(--line); }
#tree > .children { gap: 14px; margin-top: 12px; grid-template-columns: repeat(auto-fit, minmax(min(100%, 280px), 1fr)); }
.node { padding: 8px 10px; border-left: 4px solid var(--sign, var(--line)); }
.up { --sign: var(--good); }
.down { --sign: var(--bad); }
.facts { white-space: pre-line; }
.node header { display: flex; flex-wrap: wrap; justify-content: space-between; column-gap: 8px; font-size: 13px; }
.advantage { color: var(--sign, var(--soft)); }
.turn { margin-top: 6px; padding-left: 8px; border-left: 2px solid var(--line); }
.turn.reply { border-left-style: dotted; color: var(--soft); }
.node .text { margin-top: 5px; }
.fields { display: grid; grid-template-columns: fit-content(30%) minmax(0, 1fr); gap: 0 10px; margin: 8px 0 0; padding-top: 6px; border-top: 1px solid var(--line); }
.fields dd { font-weight: 400; }
.command { display: block; margin-top: 4px; padding: 6px 10px; border-radius: 6px; background: var(--page); white-space: pre-wrap; user-select: all; }
.groups { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 380px), 1fr)); align-items: start; gap: 0 12px; }
.groups .scroll td:first-child { padding: 4px 8px; white-space: normal; overflow-wrap: anywhere; }
.groups .scroll th:first-child { overflow-wrap: anywhere; }
.groups button { width: 100%; padding: 3px 6px; text-align: left; cursor: pointer; }
.groups [aria-pressed=true] { border-color: var(--focus); background: var(--focus); color: var(--card); }
.groups b { color: var(--sign, inherit); }
#rows .node { margin-bottom: 8px; }
#rows summary { margin: 4px 0; color: var(--soft); font-size: 12.5px; font-weight: 400; }
.sides { display: grid; grid-auto-flow: column; grid-auto-columns: minmax(0, 1fr); gap: 8px 16px; margin-top: 6px; padding-top: 6px; border-top: 1px solid var(--line); }
.pictures { display: flex; flex-wrap: wrap; gap: 0 8px; }
.node svg { display: block; width: 100%; max-width: 320px; max-height: 320px; margin-top: 6px; }
.mark { fill: none; stroke: var(--role); stroke-width: 2.5; stroke-linecap: round; stroke-linejoin: round; vector-effect: non-scaling-stroke; }
.mark.dot { stroke-width: 9; }
.mark.edge { stroke: #000a; stroke-width: 4.5; }
.mark.edge.dot { stroke-width: 11; }
.truth { --role: var(--truth); }
.answer { --role: var(--answer); }
.success { --role: var(--success); }
.failure { --role: var(--failure); }
.key::before { content: "■"; margin: 0 4px 0 10px; color: var(--role); }
@media (max-width: 700px) {
  main { padding: 18px 12px 40px; }
  nav { flex-wrap: wrap; }
  nav select { order: -1; width: 100%; }
  nav button { flex: 1; }
  .scroll :is(table, tbody, tr) { display: block; }
  .scroll tr { padding: 6px 0; }
  .scroll tr:first-child { display: none; }
  .scroll tr + tr + tr { border-top: 1px solid var(--line); }
  .scroll td { display: flex; justify-content: space-between; gap: 12px; padding: 1px 12px; border: 0; }
  .scroll td:first-child { white-space: normal; overflow-wrap: anywhere; }
  .scroll td + td::before { content: attr(data-name); color: var(--soft); text-align: left; white-space: normal; overflow-wrap: anywhere; }
  .groups .scroll table { display: table; }
  .groups .scroll tbody { display: table-row-group; }
  .groups .scroll tr, .groups .scroll tr:first-child { display: table-row; }
  .groups .scroll :is(th, td) { display: table-cell; padding: 4px 8px; }
  .groups .scroll td + td::before { content: none; }
  .settings .scroll td:first-child { width: auto; }
  .settings .scroll td::before { content: none; }
  .branch { grid-template-columns: minmax(0, 1fr); gap: 8px; }
  .branch > .children { margin-left: 16px; }
}
`;
