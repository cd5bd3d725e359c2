// The banner for failed verifications. It stays over every page until it is acknowledged.

import { el, fill, time } from "./dom.js";

/** @typedef {{ time: string, detail: string }} Alarm */

const ACKNOWLEDGED = "vinelog acknowledged";
const banner = /** @type {HTMLElement} */ (document.querySelector("#alarm"));
/** @type {Map<string, string>} When each last happened. */
const raised = new Map();

/** @type {(alarm: Alarm) => void} */
export function raise(alarm) {
  const isNew = !raised.has(alarm.detail);
  raised.set(alarm.detail, alarm.time);
  if (isNew) draw();
}

/** @type {(alarms: Alarm[]) => void} Raises those of the gateway's own that have happened since the last acknowledgement. */
export function hear(alarms) {
  const acknowledged = JSON.parse(sessionStorage.getItem(ACKNOWLEDGED) ?? "[]");
  heard = alarms.map((alarm) => alarm.time);
  alarms.filter((alarm) => !acknowledged.includes(alarm.time)).forEach(raise);
}

/** @type {string[]} */
let heard = [];

function acknowledge() {
  sessionStorage.setItem(ACKNOWLEDGED, JSON.stringify(heard));
  raised.clear();
  draw();
}

function draw() {
  banner.hidden = raised.size === 0;
  document.title = banner.hidden ? "Vinelog" : "⚠ Verification failed · Vinelog";
  fill(
    banner,
    el("div", "row", el("h2", {}, "⚠ Verification failed"), el("button", { onclick: acknowledge }, "Acknowledge")),
    el("p", {}, "A server sent something that does not match what was signed. Nothing false has been shown."),
    el("ul", {}, ...[...raised].map(([detail, when]) => el("li", {}, time(when), " ", el("bdi", {}, detail)))),
  );
}
