// The chart of one numeric field. The gateway thins the points out, and is asked again for each zoom.

import { get } from "./api.js";
import { counted, el, empty, fill, localTime, number } from "./dom.js";
import { attempt, isCancelled, latest } from "./tasks.js";
import uPlot from "./uplot/uPlot.esm.js";

const POINTS = 3000;
const LIVE_POINTS = 100;
/** Seconds since 1970 that a record's time can have. */
const REACH = 9.2e9;
const COUNTER = /^(column_\d+|id|n|seq|time|timestamp|ts)$/i;
const AXIS_NUMBERS = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });
const DAY = "\n{D} {MMM} {YYYY}";
/** For each step between ticks: its label, and what is added when the year, month, day, hour, minute or second changes. */
const TIME_LABELS = [
  [365 * 86400, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 86400, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", DAY, null, DAY, null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", DAY, null, DAY, null, null, null, 1],
  [0.001, "{HH}:{mm}:{ss}.{fff}", DAY, null, DAY, null, null, null, 1],
];

export class Chart {
  /**
   * @param {string} path
   * @param {AbortSignal} signal
   * @param {(error: unknown) => void} condemn Takes a failed verification, and throws any other error.
   */
  constructor(path, signal, condemn) {
    this.path = path;
    this.signal = signal;
    this.condemn = condemn;
    this.next = latest(signal);
    /** @type {[number, number] | null} The times that are shown, unless all are. */
    this.zoom = null;
    /** @type {Series | null} */
    this.series = null;
    /** @type {uPlot | null} */
    this.plot = null;
    this.isLoading = false;
    this.field = el("select", { ariaLabel: "Field", hidden: true, onchange: () => this.choose() });
    this.place = el("div", "plot", empty("Loading…"));
    this.note = el("p", "muted small");
    /** @type {(label: string, title: string, shift: number, scale: number) => HTMLElement} */
    const move = (label, title, shift, scale) => el("button", { title, ariaLabel: title, onclick: () => this.move(shift, scale) }, label);
    this.reset = el("button", { disabled: true, onclick: () => this.show(null) }, "All");
    const moves = [move("←", "Earlier", -0.5, 1), move("+", "Zoom in", 0, 0.4), move("−", "Zoom out", 0, 2.5), move("→", "Later", 0.5, 1)];
    this.tools = el("div", { className: "row", hidden: true }, ...moves, this.reset);
    this.element = el("section", "card", el("div", "row", el("div", "row grow", el("h2", {}, "Chart"), this.field), this.tools), this.place, this.note);

    const resizing = new ResizeObserver(() => this.plot?.setSize(this.size()));
    resizing.observe(this.place);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.plot?.redraw(), { signal });
    signal.addEventListener("abort", () => {
      resizing.disconnect();
      this.plot?.destroy();
    });
  }

  /** @returns {{ since?: string, until?: string }} */
  get range() {
    if (!this.zoom) return {};
    const [since, until] = [Math.floor(this.zoom[0] * 1000), Math.ceil(this.zoom[1] * 1000) + 1].map((ms) => new Date(ms).toISOString());
    return { since, until };
  }

  /** @param {LogInfo} info */
  async update(info) {
    if (this.field.length === 0 || info.size !== this.series?.last) await this.findFields();
    if (this.field.length === 0) return fill(this.place, empty(info.size ? "The newest records have no numeric field." : "No records yet."));
    const known = this.series;
    if (this.isLoading || (known && known.last >= info.size)) return;
    if (!known || known.times.length > 3 * POINTS) return this.load();
    /** @type {Series} */
    const more = await get(`${this.path}/series`, { field: this.field.value, from: known.last + 1, points: LIVE_POINTS, ...this.range }, this.signal);
    if (this.series === known && !this.isLoading) this.draw(joined(known, more));
  }

  async findFields() {
    /** @type {string[]} */
    const fields = await get(`${this.path}/fields`, {}, this.signal);
    const known = [...this.field.options].map((option) => option.value);
    const isFirst = known.length === 0;
    this.field.append(...fields.filter((field) => !known.includes(field)).map((value) => el("option", { value }, value)));
    // The last choice, or else an aggregate's mean or a plain reading, or else any that does not just number the records.
    const liked = [sessionStorage.getItem(this.path) ?? "", "mean", "value", ...fields.filter((field) => !COUNTER.test(field))];
    if (isFirst) this.field.value = liked.find((field) => fields.includes(field)) ?? fields[0];
    this.field.hidden = this.tools.hidden = this.field.length === 0;
  }

  choose() {
    sessionStorage.setItem(this.path, this.field.value);
    this.show(this.zoom);
  }

  /** @type {(shift: number, scale: number) => void} Both are in parts of what is shown. */
  move(shift, scale) {
    const { min, max } = this.plot?.scales.x ?? {};
    if (typeof min !== "number" || typeof max !== "number") return;
    const [middle, half] = [(min + max) / 2 + shift * (max - min), ((max - min) * scale) / 2];
    this.show([middle - half, middle + half]);
  }

  /** @param {[number, number] | null} zoom */
  show(zoom) {
    this.zoom = zoom && [Math.max(zoom[0], -REACH), Math.min(Math.max(zoom[1], zoom[0] + 0.002), REACH)];
    this.reset.disabled = !zoom;
    attempt(this.place, () => this.load().catch(this.condemn));
  }

  async load() {
    const signal = this.next();
    this.isLoading = true;
    this.place.ariaBusy = "true";
    try {
      this.draw(await get(`${this.path}/series`, { field: this.field.value, points: POINTS, ...this.range }, signal));
    } catch (error) {
      if (isCancelled(error) && !this.signal.aborted) return;
      this.series = null;
      throw error;
    } finally {
      if (!signal.aborted) {
        this.isLoading = false;
        this.place.ariaBusy = "false";
      }
    }
  }

  /** @param {Series} series */
  draw(series) {
    this.series = series;
    if (!this.plot?.root.isConnected || this.plot.series[1].label !== this.field.value) {
      this.plot?.destroy();
      fill(this.place);
      this.plot = new uPlot(this.options(), [[], []], this.place);
      this.plot.over.addEventListener("dblclick", () => this.show(null));
    }
    this.plot.setData([series.times, series.values]);
    fill(
      this.note,
      `${counted(series.count, "verified record")}${series.times.length < series.count ? ", drawn by their lows and highs" : ""}. `,
      series.non_numeric > 0 && `${number(series.non_numeric)} more have no number in this field. `,
      `Times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}. Drag to zoom.`,
    );
  }

  size() {
    return { width: this.place.clientWidth, height: this.place.clientWidth < 600 ? 230 : 300 };
  }

  /** @returns {uPlot.Options} */
  options() {
    /** @type {(name: string) => () => string} */
    const colour = (name) => () => getComputedStyle(this.place).getPropertyValue(name);
    const axis = { stroke: colour("--muted"), grid: { stroke: colour("--line"), width: 1 }, ticks: { show: false } };
    /** @param {uPlot} plot */
    const zoomToSelection = (plot) => {
      const { left, width } = plot.select;
      if (width > 4) this.show([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
      plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    };
    return {
      ...this.size(),
      cursor: { drag: { x: true, y: false, setScale: false }, y: false },
      hooks: { setSelect: [zoomToSelection] },
      scales: { x: { range: (_, min, max) => this.zoom ?? (min === max && min !== null ? [min - 1, max + 1] : [min, max]) } },
      axes: [
        { ...axis, space: 80, values: TIME_LABELS },
        {
          ...axis,
          values: (_, ticks) => ticks.map((tick) => (Math.abs(tick) >= 1e9 ? tick.toExponential(2) : AXIS_NUMBERS.format(tick))),
          size: (_, labels) => 16 + 7 * Math.max(2, ...(labels ?? []).map((label) => label.length)),
        },
      ],
      series: [
        { label: "Time", value: (_, seconds) => (seconds === null ? "–" : localTime(new Date(seconds * 1000))) },
        { label: this.field.value, stroke: colour("--accent"), width: 1.5, value: (_, value) => value ?? "–" },
      ],
    };
  }
}

/** @type {(known: Series, more: Series) => Series} A writer's clock may go back, so the points are sorted again. */
function joined(known, more) {
  const points = [known, more].flatMap(({ times, values }) => times.map((time, index) => [time, values[index]]));
  points.sort((a, b) => a[0] - b[0]);
  const [times, values] = [0, 1].map((part) => points.map((point) => point[part]));
  return { times, values, count: known.count + more.count, non_numeric: known.non_numeric + more.non_numeric, last: more.last };
}
