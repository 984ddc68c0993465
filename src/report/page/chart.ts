/** What a chart shows. The page draws it with uPlot, and plot.ts as SVG. */
import { must } from "../../util/errors.js";
import { largest, range } from "../../util/numbers.js";
import type { Curve } from "../history.js";
import { fixed, type TimeUnit } from "../number-text.js";
import { type Markup, markup } from "./markup.js";

export interface Line extends Curve {
  name: string;
  colour: string;
  /** A dashed line is a threshold, and no data. */
  style?: "dots" | "dashed";
  /** Half the height of a band around each point. */
  margins?: number[];
  /** The moving average at each point, which is drawn bold over the faint values. */
  averages?: number[];
}

export interface Chart {
  title: string;
  note?: string;
  xLabel: string;
  lines: Line[];
  /** The range of the y axis. By default it is that of the lines. */
  yRange?: [number, number];
  /** Whether the legend reads a line between its points, as the tables of a comparison do. */
  interpolates?: boolean;
}

/** A long line is thinned by cutting it into this many stretches, which is more than a chart has pixels for. */
const STRETCHES = 500;
const SMOOTHING_SHARE = 1 / 30;
const COLOURS = ["#2a78c9", "#e07b1a", "#1b9e77", "#c9478f", "#7d62c9", "#a68a0d", "#20a5c4", "#8a6a55", "#7a8594"];

export const colourOf = (index: number): string => must(COLOURS[index % COLOURS.length]);

/** Adds a centred moving average over a fifteenth of the line, unless that is a single point. */
export function withAverages(line: Line): Line {
  const { y } = line;
  const reach = Math.round(y.length * SMOOTHING_SHARE);
  if (reach === 0) return line;
  const totals = [0];
  for (const value of y) totals.push(must(totals.at(-1)) + value);
  const averages = y.map((_, i) => {
    const [from, to] = [Math.max(0, i - reach), Math.min(y.length, i + reach + 1)];
    return (must(totals[to]) - must(totals[from])) / (to - from);
  });
  return { ...line, averages };
}

/** The x values to keep of a long line: its ends, and the lowest and highest point of each stretch. */
function extremes({ x, y }: Curve): number[] {
  if (x.length <= 4 * STRETCHES) return x;
  const size = Math.ceil(x.length / STRETCHES);
  const inner = range(Math.ceil(x.length / size)).flatMap((stretch) => {
    const part = y.slice(stretch * size, (stretch + 1) * size);
    return [Math.min(...part), Math.max(...part)].map((value) => stretch * size + part.indexOf(value));
  });
  return [0, ...inner, x.length - 1].map((i) => must(x[i]));
}

/** Leaves points out and changes none. Every line keeps the others' x values too, so that the legend has all their values. */
function thinned(lines: readonly Line[]): Line[] {
  const places = new Set(lines.flatMap(extremes));
  return lines.map((line) => {
    const kept = (values: number[]): number[] => values.filter((_, i) => places.has(must(line.x[i])));
    const { x, y, margins, averages } = line;
    return { ...line, x: kept(x), y: kept(y), margins: margins && kept(margins), averages: averages && kept(averages) };
  });
}

export function inUnit<T extends Curve>(curve: T, unit: TimeUnit): T {
  return { ...curve, x: curve.x.map((seconds) => seconds / unit.seconds) };
}

export const timeLabel = (unit: TimeUnit): string => `training time (${unit.name})`;

/** A chart with its caption, or nothing if it has no points. */
function figure({ title, note, ...chart }: Chart): Markup {
  const whole = chart.lines.filter(({ x }) => x.length > 0);
  if (whole.length === 0) return markup``;
  const lines = thinned(whole);
  const longest = (all: readonly Line[]): string => fixed(largest(all.map(({ x }) => x.length)), 0);
  const notes = [
    note,
    lines.some(({ averages }) => averages) && "A bold line is a moving average over a fifteenth of the run.",
    longest(lines) !== longest(whole) &&
      `Shows ${longest(lines)} of ${longest(whole)} points, with the lowest and highest of every stretch.`,
  ];
  const short = (_: string, value: unknown): unknown =>
    typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(6)) : value;
  return markup`<figure><figcaption><h3>${title}</h3><p>${notes.filter(Boolean).join(" ")}</p></figcaption>
<div class="chart" role="group" tabindex="0" aria-label="${title}" aria-describedby="chart-help"
data-chart="${JSON.stringify({ ...chart, lines }, short)}"></div></figure>`;
}

export function chartGrid(charts: readonly Chart[]): Markup {
  return markup`<div class="charts">${charts.map(figure)}</div>`;
}

/** The help on using charts, which stands above a page's first chart. */
export const CHART_HELP = markup`<p id="chart-help" class="help"><b>Mouse:</b> point at a chart to read it, drag to zoom, and
double-click to see it all again. <b>Touch:</b> slide a finger to read, and pinch to zoom. <b>Keyboard:</b> Tab to a chart;
← → Home End read it, + and − zoom, and 0 shows it all. Press a name in a legend to hide its line.</p>`;
