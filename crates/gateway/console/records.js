// A log's records, the newest first, with receipts and an export.

import { lines, request } from "./api.js";
import { download, el, empty, fill, number, payload, table, time } from "./dom.js";
import { action, attempt, latest } from "./tasks.js";

const PAGE_RECORDS = 10;
const COLUMNS = [{ title: "No.", kind: "number muted" }, { title: "Time", kind: "tight small" }, { title: "Record" }, { title: "", kind: "tight" }];

/** @typedef {{ since?: string, until?: string }} Range */

export class Records {
  /**
   * @param {string} path
   * @param {AbortSignal} signal
   * @param {(error: unknown) => void} condemn Takes a failed verification, and throws any other error.
   * @param {() => Range} range What the chart shows, and so what is exported.
   */
  constructor(path, signal, condemn, range) {
    this.path = path;
    this.condemn = condemn;
    this.next = latest(signal);
    this.signal = signal;
    /** @type {LogInfo | null} */
    this.info = null;
    /** @type {number | null} The newest record that is shown, unless that is always the log's newest. */
    this.last = null;
    this.shown = "";
    this.list = el("div", "stack", empty("Loading…"));
    this.report = el("div");
    const exportCsv = async () => this.save(".csv", await request(`${path}/records`, { format: "csv", ...range() }, signal));
    const button = action("Export CSV", this.report, () => exportCsv().catch(condemn));
    button.title = "The records of the time that the chart shows";
    this.element = el("section", "card", el("div", "row", el("h2", {}, "Records"), button), this.list, this.report);
  }

  /** @param {LogInfo} info */
  async update(info) {
    this.info = info;
    const last = Math.max(info.first, Math.min(this.last ?? info.size, info.size));
    const from = Math.max(info.first, last - PAGE_RECORDS + 1);
    const shown = `${from} ${last} ${last >= info.size} ${info.first > info.size}`;
    if (shown === this.shown) return;
    if (info.first > info.size) return fill(this.list, empty("No records."));
    const found = await lines(`${this.path}/records`, { from, count: last - from + 1 }, this.next()).catch((error) => {
      // Another page was asked for meanwhile.
      if (this.signal.aborted || error.name !== "AbortError") throw error;
    });
    if (!found) return;
    this.shown = shown;
    const rows = found.map((line) => this.row(JSON.parse(line))).reverse();
    /** @type {(label: string, disabled: boolean, last: number | null) => HTMLElement} */
    const step = (label, disabled, last) => el("button", { disabled, onclick: () => this.go(last) }, label);
    const steps = el(
      "div",
      "row",
      el("span", "muted small grow", `${number(from)}–${number(last)}, each verified`),
      el(
        "div",
        "row",
        step("Newest", last >= info.size, null),
        step("Newer", last >= info.size, last + PAGE_RECORDS >= info.size ? null : last + PAGE_RECORDS),
        step("Older", from <= info.first, from - 1),
        step("Oldest", from <= info.first, info.first + PAGE_RECORDS - 1),
      ),
    );
    fill(this.list, table(COLUMNS, rows), steps);
  }

  /** @param {number | null} last */
  go(last) {
    this.last = last;
    fill(this.report);
    attempt(this.report, async () => this.info && this.update(this.info).catch(this.condemn));
  }

  /** @param {LogRecord} record */
  row({ n, time: when, data, data_base64 }) {
    const receipt = async () => this.save(`-${n}.tlog-proof`, await request(`${this.path}/records/${n}/receipt`, {}, this.signal));
    return [number(n), time(when), payload(data, data_base64), action("Receipt", this.report, () => receipt().catch(this.condemn), "link")];
  }

  /** @type {(ending: string, response: Response) => Promise<void>} */
  async save(ending, response) {
    download(`${this.info?.name}${ending}`, await response.blob());
  }
}
