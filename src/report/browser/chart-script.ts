/// <reference lib="dom" />
/** Draws the charts. Each script of this folder is inlined as it is built, so it may import nothing but types. */
import type Plot from "uplot";
import type { Chart, Line } from "../page/chart.js";

declare const uPlot: typeof Plot;

const HEIGHT = 220;
const FONT = "12px system-ui, sans-serif";
/** With more lines, the values behind their moving averages are a blur, and only the legend gives them. */
const MOST_FAINT_LINES = 3;

const FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 6 });

function brief(value: number, digits = 4): string {
  const rounded = Math.abs(value) >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits));
  return rounded !== 0 && Math.abs(rounded) < 1e-3 ? rounded.toExponential() : FORMAT.format(rounded);
}

/** The legend's text for a line at the x value `at`, or else at its end. An interpolated value is marked as such. */
function reading({ x, y, margins, averages }: Line, interpolates: boolean, at = x.at(-1) ?? 0): string {
  const next = x.findIndex((place) => place >= at);
  const [from = at, to = at, before = NaN, after = NaN] = [x[next - 1], x[next], y[next - 1], y[next]];
  if (next < 0) return interpolates ? "ended" : "not logged";
  if (to === at) {
    const [margin, average] = [margins?.[next], averages?.[next]];
    const interval = margin ? ` ± ${brief(margin, 2)}` : "";
    return `${brief(after)}${interval}${average === undefined ? "" : ` (moving average ${brief(average, 3)})`}`;
  }
  if (!interpolates || next === 0) return "not logged";
  const between = (low = NaN, high = NaN): number => low + ((at - from) / (to - from)) * (high - low);
  // The values behind a moving average are too ragged for anything between them to have a meaning.
  return averages
    ? `moving average ${brief(between(averages[next - 1], averages[next]), 3)}`
    : `${brief(between(before, after))} (interpolated)`;
}

/** Turns each line into one uPlot series for the legend, and unlisted ones for its faint values and its band. */
function seriesOf({ lines, interpolates = false, xLabel }: Omit<Chart, "title">) {
  const tables: Plot.AlignedData[] = [];
  const bands: Plot.Band[] = [];
  const place = (_: Plot, value: number | null): string => (value === null ? "each line's last" : brief(value, 6));
  const series: Plot.Series[] = [{ label: xLabel, value: place }];
  const add = (x: number[], y: number[], options: Plot.Series): void => {
    tables.push([x, y]);
    series.push({ spanGaps: true, points: { show: false }, class: "unlisted", ...options });
  };
  for (const line of lines) {
    const { name: label, colour, style, x, y, margins, averages } = line;
    if (averages && lines.length <= MOST_FAINT_LINES) add(x, y, { label, stroke: `${colour}48` });
    if (style === "dashed") add(x, y, { label, stroke: colour, dash: [5, 5] });
    else {
      add(x, averages ?? y, {
        label,
        class: undefined,
        stroke: colour,
        width: x.length > 200 && !averages ? 1 : 2,
        points: { show: (style === "dots" && x.length <= 60) || x.length === 1, size: 6, fill: colour },
        value: (plot, _, __, index) => reading(line, interpolates, index === null ? undefined : plot.data[0][index]),
      });
    }
    if (!margins) continue;
    bands.push({ series: [series.length, series.length + 1], fill: `${colour}20` });
    for (const side of [1, -1]) {
      const edge = y.map((value, i) => value + side * (margins[i] ?? 0));
      add(x, edge, { label, stroke: "transparent" });
    }
  }
  return { data: uPlot.join(tables), series, bands };
}

/** uPlot's own range for these values, except that it would put a line that stays at 0 on an axis up to 100. */
const fitted: Plot.Range.Function = (_, min, max) => (min || max ? uPlot.rangeNum(min, max, 0.1, true) : [0, 1]);

function draw(holder: HTMLElement): Plot {
  const chart: Omit<Chart, "title"> = JSON.parse(holder.dataset.chart ?? "");
  const { xLabel, yRange } = chart;
  const { data, series, bands } = seriesOf(chart);
  const grid = { stroke: "#8882", width: 1 };
  const axis: Plot.Axis = {
    stroke: () => getComputedStyle(holder).color,
    font: FONT,
    grid,
    ticks: { ...grid, size: 4 },
    values: (_, ticks) => ticks.map((tick) => brief(tick, 8)),
  };
  const wholeSteps = Array.from({ length: 30 }, (_, i) => ([1, 2, 5][i % 3] ?? 1) * 10 ** Math.floor(i / 3));
  const toggleUnlisted = (plot: Plot, index: number | null, { show }: Plot.Series): void => {
    const listed = series[index ?? 0];
    if (show === undefined || listed?.class) return;
    for (const [i, other] of series.entries())
      if (other.class && other.label === listed?.label) plot.setSeries(i, { show });
  };
  const options: Plot.Options = {
    width: holder.clientWidth,
    height: HEIGHT,
    series,
    bands,
    scales: { x: { time: false }, y: { range: yRange ?? fitted } },
    axes: [
      {
        ...axis,
        label: xLabel,
        labelFont: FONT,
        labelSize: 16,
        size: 26,
        ...(xLabel === "step" && { incrs: wholeSteps }),
      },
      { ...axis, size: (_, labels) => 20 + 8 * Math.max(4, ...(labels ?? []).map((label) => label.length)) },
    ],
    legend: { markers: { width: 0, fill: (_, index) => String(series[index]?.stroke) } },
    // By default each series would be read at its own nearest point, however far from the cursor.
    cursor: { y: false, points: { show: false }, dataIdx: (_, __, index) => index },
    hooks: { setSeries: [toggleUnlisted] },
  };
  return new uPlot(options, data, holder);
}

/** Adds keyboard and touch controls, since uPlot itself handles only the mouse. */
function addKeysAndTouch(plot: Plot, holder: HTMLElement): void {
  const places = plot.data[0];
  const [first = 0, last = 0] = [places[0], places[places.length - 1]];
  const span = (): number => (plot.scales.x?.max ?? last) - (plot.scales.x?.min ?? first);
  const pointAt = (left: number): void => plot.setCursor({ left, top: 1 });
  /** Shows a stretch of the x axis that is `wanted` wide, with the value `at` a fraction `share` of the way across. */
  const view = (wanted: number, at: number, share: number): void => {
    const width = Math.min(last - first, Math.max(wanted, (2 * (last - first)) / places.length));
    const min = Math.max(first, Math.min(last - width, at - share * width));
    if (width > 0) plot.batch(() => plot.setScale("x", { min, max: min + width }));
  };

  const goTo = (index: number, width = span()): void => {
    const at = places[Math.max(0, Math.min(places.length - 1, index))] ?? first;
    view(width, at, 0.5);
    pointAt(plot.valToPos(at, "x"));
  };
  holder.addEventListener("keydown", (event) => {
    const index = plot.cursor.idx ?? places.length - 1;
    const keys: Record<string, () => void> = {
      ArrowLeft: () => goTo(index - 1),
      ArrowRight: () => goTo(index + 1),
      Home: () => goTo(0),
      End: () => goTo(Infinity),
      "+": () => goTo(index, span() / 2),
      "=": () => goTo(index, span() / 2),
      "-": () => goTo(index, span() * 2),
      0: () => goTo(index, Infinity),
    };
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]?.();
  });
  holder.querySelector(".u-legend")?.setAttribute("aria-live", "polite");
  for (const name of Array.from(holder.querySelectorAll<HTMLElement>(".u-series:not(:first-child) th"))) {
    Object.assign(name, { tabIndex: 0, role: "button" });
    name.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      name.click();
    });
  }

  // In a pinch, each finger stays on the x value that it first touched.
  let held: number[] = [];
  const onTouch = (event: TouchEvent): void => {
    const { left, width } = plot.over.getBoundingClientRect();
    const fingers = Array.from(event.touches, ({ clientX }) => Math.max(0, Math.min(width, clientX - left)));
    if (event.type === "touchstart") held = fingers.map((finger) => plot.posToVal(finger, "x"));
    const [[a = 0, b = a], [from = 0, to = from]] = [fingers, held];
    if (fingers.length === 1) pointAt(a);
    else if (a !== b) view(Math.abs(((to - from) * width) / (b - a)), from, a / width);
    if (fingers.length > 1 && event.cancelable) event.preventDefault();
  };
  for (const type of ["touchstart", "touchmove"] as const)
    plot.over.addEventListener(type, onTouch, { passive: false });
}

// A chart is drawn when it first has a width, so those in a closed section cost nothing.
for (const holder of Array.from(document.querySelectorAll<HTMLElement>(".chart"))) {
  let plot: Plot | undefined;
  new ResizeObserver(() => {
    if (holder.clientWidth === 0 || plot?.width === holder.clientWidth) return;
    if (plot) return plot.setSize({ width: holder.clientWidth, height: HEIGHT });
    plot = draw(holder);
    addKeysAndTouch(plot, holder);
  }).observe(holder);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw(false));
}
