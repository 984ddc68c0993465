/** Charts side by side as one SVG file, for documents. It has a white background, to read the same in any theme. */
import { must } from "../util/errors.js";
import { largest, range } from "../util/numbers.js";
import type { Chart, Line } from "./page/chart.js";
import { type Markup, markup } from "./page/markup.js";

const PANEL = { width: 460, height: 300 };
const AREA = { left: 56, top: 36, width: 384, height: 216 };
const LEGEND = { row: 20, character: 7.5, gap: 44 };

/** The ticks of an axis: round numbers that are 1, 2 or 5 times a power of ten apart. */
function ticks(low: number, high: number, leastGap = 0): number[] {
  const rough = Math.max((high - low) / 6, leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  return range(Math.floor(high / gap) - first + 1, first).map((i) => Number((i * gap).toPrecision(12)));
}

function panel({ title, xLabel, lines, yRange }: Chart, index: number): Markup {
  const right = largest(lines.flatMap(({ x }) => x)) * 1.02 || 1;
  const [low, high] = must(yRange);
  const across = (x: number): string => ((x / right) * AREA.width).toFixed(1);
  // Scores near the largest float can overflow, and SVG has no NaN or Infinity.
  const down = (y: number): string =>
    (Math.max(-1e3, Math.min(1e3, (high - y) / (high - low) || 0)) * AREA.height).toFixed(1);
  const points = ({ x, y, margins }: Line, side = 0): string[] =>
    x.map((at, i) => `${across(at)},${down(must(y[i]) + side * (margins?.[i] ?? 0))}`);
  const rows = ticks(low, high).map(
    (y) => markup`<path d="M0,${down(y)}H${AREA.width}" stroke="#e6e9ee"/>
<text x="-8" y="${down(y)}" dy="4" text-anchor="end">${y}</text>`,
  );
  const columns = ticks(0, right, xLabel === "step" ? 1 : 0).map(
    (x) => markup`<path d="M${across(x)},0V${AREA.height}" stroke="#e6e9ee"/>
<text x="${across(x)}" y="${AREA.height + 17}" text-anchor="middle">${x}</text>`,
  );
  const bands = lines
    .filter(({ margins }) => margins)
    .map((line) => {
      const outline = [...points(line, 1), ...points(line, -1).reverse()].join(" ");
      return markup`<polygon points="${outline}" fill="${line.colour}" fill-opacity="0.12"/>\n`;
    });
  const strokes = lines.map(
    (line) =>
      markup`<polyline points="${points(line).join(" ")}" fill="none" stroke="${line.colour}" stroke-width="2"/>\n`,
  );
  return markup`<g transform="translate(${index * PANEL.width + AREA.left},${AREA.top})">
<text y="-14" font-size="14" font-weight="bold" fill="#1b2330">${title}</text>
<text x="${AREA.width / 2}" y="${AREA.height + 36}" text-anchor="middle">${xLabel}</text>
${rows}${columns}<g clip-path="url(#area)">${bands}${strokes}</g></g>\n`;
}

/** Draws charts with one legend, so their lines must have the same names and colours. Each needs a `yRange`. */
export function plot(charts: readonly Chart[]): string {
  const width = charts.length * PANEL.width;
  const { lines, note, title } = must(charts[0]);
  let [x, y] = [AREA.left, PANEL.height + 10];
  const legend = lines.map(({ name, colour }) => {
    const size = name.length * LEGEND.character + LEGEND.gap;
    if (x > AREA.left && x + size > width) [x, y] = [AREA.left, y + LEGEND.row];
    x += size;
    return markup`<path d="M${x - size},${y - 4}h18" stroke="${colour}" stroke-width="3"/>
<text x="${x - size + 24}" y="${y}" fill="#1b2330">${name}</text>\n`;
  });
  const height = y + 2 * LEGEND.row - 6;
  return markup`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" height="${height}" role="img"
font-family="system-ui, sans-serif" font-size="12" fill="#5b6675"><title>${title}</title>
<clipPath id="area"><rect width="${AREA.width}" height="${AREA.height}"/></clipPath>
<rect width="${width}" height="${height}" fill="#fff"/>
${charts.map(panel)}${legend}<text x="${AREA.left}" y="${y + LEGEND.row}">${note}</text></svg>
`.source;
}
