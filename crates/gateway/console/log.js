// The page of one log: its chart, its records, and what was verified. It follows the log as it grows.

import { Refusal, get, lines } from "./api.js";
import { Chart } from "./chart.js";
import { badge, counted, el, facts, fill, number } from "./dom.js";
import { Records } from "./records.js";
import { action, failure, isCancelled, sleep } from "./tasks.js";

/** However fast the log grows, the page is brought up to date no more often. */
const UPDATE_PAUSE_MS = 400;
const RETRY_MS = 2000;
/** Replicas catch up without any new record. */
const LONGEST_WAIT_MS = 10_000;

/** @type {Page} */
export async function logPage(main, signal, id) {
  const path = `logs/${id}`;
  /** @type {LogInfo} */
  let info = await get(path, {}, signal);
  const [state, verdict, trouble, details, audit] = [el("span"), el("p", "notice good"), el("div", { hidden: true }), el("div"), el("div")];
  const title = el("div", "row", el("h1", {}, info.name), badge(info.public ? "public" : "private"), state);
  const left = new AbortController();
  const alive = AbortSignal.any([signal, left.signal]);

  /** Nothing of a log that has failed stays on the page. */
  const condemn = (/** @type {unknown} */ error) => {
    if (!(error instanceof Refusal && error.kind === "verification")) throw error;
    left.abort();
    fill(state, badge("Verification failed", "bad"));
    fill(main, title, failure(error));
  };
  const verifyAll = async () => {
    const found = await get(`${path}/audit`, {}, alive);
    const trimmed = found.trimmed > 0 && ` ${number(found.trimmed)} more were trimmed.`;
    fill(audit, el("p", "notice good", `✓ All ${counted(found.verified, "record")} verified.`, trimmed));
  };
  const chart = new Chart(path, alive, condemn);
  const records = new Records(path, alive, condemn, () => chart.range);
  const verification = el("section", "card", el("h2", {}, "Verification"), verdict, details, audit);
  verification.append(action("Verify every record", audit, () => verifyAll().catch(condemn)));
  fill(main, title, trouble, chart.element, el("div", "columns wide-left", records.element, verification));

  for (let isFirst = true; !alive.aborted; isFirst = false) {
    try {
      if (!isFirst) info = await get(path, {}, alive);
      fill(verdict, `✓ The writer signed this log at ${counted(info.size, "record")}, and it extends all that the gateway saw before.`);
      describe(details, info);
      fill(state, badge("● Live", "good"));
      trouble.hidden = true;
      await Promise.all([records.update(info), chart.update(info)]);
      await sleep(UPDATE_PAUSE_MS);
      await grown(path, info.size, alive);
    } catch (error) {
      if (isCancelled(error)) return;
      if (error instanceof Refusal && error.kind === "verification") return condemn(error);
      fill(state, badge("Not live", "warn"));
      fill(trouble, failure(error));
      trouble.hidden = false;
      await sleep(RETRY_MS);
    }
  }
}

/** @type {(path: string, size: number, signal: AbortSignal) => Promise<void>} */
async function grown(path, size, signal) {
  const timeout = AbortSignal.timeout(LONGEST_WAIT_MS);
  await lines(`${path}/records`, { follow: true, from: size + 1, count: 1 }, AbortSignal.any([signal, timeout])).catch((error) => {
    if (!timeout.aborted) throw error;
  });
}

/** @type {(place: HTMLElement, info: LogInfo) => void} It leaves the page alone if nothing has changed, so that text stays selected. */
function describe(place, info) {
  /** @type {(replica: Replica) => HTMLElement} */
  const lag = ({ server, size }) => {
    const mark = size === null ? badge("does not answer", "bad") : size < info.size ? badge(`${number(info.size - size)} behind`, "warn") : badge("current", "good");
    return el("div", "row", el("span", "grow", server), mark);
  };
  const list = facts([
    ["Replicas", el("div", {}, ...info.replicas.map(lag))],
    ["Copies that do not count", info.copies.length > 0 && el("div", {}, ...info.copies.map(lag))],
    ["Owner", info.owner],
    ["Writer", info.writer],
    ["Shared with", info.readers?.join(", ")],
    ["Trimmed", info.first > 1 && counted(info.first - 1, "record")],
    ["Metadata", Object.entries(info.meta).map(([key, value]) => `${key}=${value}`).join(", ")],
    ["Log id", el("code", {}, info.id)],
    ["Signed root hash", el("code", {}, info.checkpoint.split("\n")[2])],
  ]);
  if (list.textContent !== place.textContent) fill(place, list);
}
