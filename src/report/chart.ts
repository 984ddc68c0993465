/** What a chart shows. The page draws it with uPlot, and plot.ts as SVG. */
import { must } from "../util/errors.js";
import { largest, mean, range } from "../util/numbers.js";
import type { TimeUnit } from "./figures.js";
import type { Curve } from "./history.js";
import { type Markup, markup } from "./markup.js";

export interface Line extends Curve {
  name: string;
  colour: string;
  /** A faint line is the raw data behind a smoothed one. */
  style?: "faint" | "dots" | "dashed";
  /** Half the height of a band around each point. */
  margins?: number[];
}

export interface Chart {
  title: string;
  note?: string;
  xLabel: string;
  lines: Line[];
  /** By default, that of the lines. */
  yRange?: [number, number];
}

/** More than a chart has pixels for. */
const MOST_POINTS = 800;
const SMOOTHING_SHARE = 1 / 30;
const COLOURS = ["#2a78c9", "#e07b1a", "#1b9e77", "#c9478f", "#7d62c9", "#a68a0d", "#20a5c4", "#8a6a55", "#7a8594"];

export const colourOf = (index: number): string => must(COLOURS[index % COLOURS.length]);

function buckets({ x, y }: Curve): Curve[] {
  const size = Math.max(1, Math.ceil(x.length / MOST_POINTS));
  const slice = (values: number[], i: number): number[] => values.slice(i * size, (i + 1) * size);
  return range(Math.ceil(x.length / size)).map((i) => ({ x: slice(x, i), y: slice(y, i) }));
}

/** The means of neighbouring points, if there are too many to draw. */
export function thinned(curve: Curve): Curve {
  const parts = buckets(curve);
  return { x: parts.map(({ x }) => must(x.at(-1))), y: parts.map(({ y }) => mean(y)) };
}

/** As `thinned`, but no spike is averaged away. */
export function peaks(curve: Curve): Curve {
  const parts = buckets(curve);
  return { x: parts.map(({ x, y }) => must(x[y.indexOf(largest(y))])), y: parts.map(({ y }) => largest(y)) };
}

/** A centred moving average over a fifteenth of the curve. */
export function smoothed(curve: Curve): Curve {
  const { x, y } = thinned(curve);
  const reach = Math.round(y.length * SMOOTHING_SHARE);
  return { x, y: y.map((_, i) => mean(y.slice(Math.max(0, i - reach), i + reach + 1))) };
}

export function inUnit<T extends Curve>(curve: T, unit: TimeUnit): T {
  return { ...curve, x: curve.x.map((seconds) => seconds / unit.seconds) };
}

export const timeLabel = (unit: TimeUnit): string => `training time (${unit.name})`;

/** Nothing for a chart with no points. */
function figure({ title, note, ...chart }: Chart): Markup {
  const lines = chart.lines.filter(({ x }) => x.length > 0);
  if (lines.length === 0) return markup``;
  const short = (_: string, value: unknown): unknown =>
    typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(6)) : value;
  return markup`<figure><figcaption><h3>${title}</h3><p>${note}</p></figcaption>
<div class="chart" role="img" aria-label="${title}" data-chart="${JSON.stringify({ ...chart, lines }, short)}"></div></figure>`;
}

export function chartGrid(charts: readonly Chart[]): Markup {
  return markup`<div class="charts">${charts.map(figure)}</div>`;
}
