// The page of what each user holds, against their share.

import { get } from "./api.js";
import { bytes, el, empty, fill, heading, table } from "./dom.js";
import { attempt, repeat } from "./tasks.js";

const REFRESH_MS = 10_000;
const COLUMNS = [{ title: "User" }, { title: "Logs and mail", isLabelled: true }, { title: "Values", isLabelled: true }];

/** @type {Page} */
export async function usagePage(main, signal) {
  const cards = el("div", "stack", empty("Loading…"));
  const about = "You, and those who hold most in the registries that you administer. A share is what one could hold if the others took no more.";
  fill(main, heading("Usage", about), cards);
  const show = async () => {
    /** @type {Usage[]} */
    const all = await get("usage", {}, signal);
    fill(cards, ...[...new Set(all.map((usage) => usage.server))].map((server) => card(server, all.filter((usage) => usage.server === server))));
  };
  await repeat(REFRESH_MS, signal, () => attempt(cards, show));
}

/** @type {(server: string, users: Usage[]) => HTMLElement} */
function card(server, users) {
  const rows = users.filter((usage) => usage.logs_bytes !== null).map(row);
  return el("section", "card", el("h2", {}, server), rows.length ? table(COLUMNS, rows) : empty("It does not answer."));
}

/** @param {Usage} usage */
function row(usage) {
  const terms = [usage.weight !== 1 && `weight ${usage.weight}`, usage.cap_bytes !== null && `cap ${bytes(usage.cap_bytes)}`];
  return [
    el("div", {}, el("strong", {}, usage.user), el("p", "muted small", terms.filter(Boolean).join(" · "))),
    meter((usage.logs_bytes ?? 0) + (usage.mail_bytes ?? 0), usage.logs_share_bytes ?? 0),
    meter(usage.values_bytes ?? 0, usage.values_share_bytes ?? 0),
  ];
}

/** @type {(held: number, share: number) => HTMLElement} */
function meter(held, share) {
  const percent = share > 0 ? (100 * held) / share : 100 * Math.sign(held);
  const bar = el("div", `fill ${percent >= 95 ? "full" : percent >= 75 ? "high" : ""}`);
  bar.style.width = held > 0 ? `max(3px, ${Math.min(percent, 100)}%)` : "0";
  const words = el("div", "row small", el("span", "grow", `${bytes(held)} of ${bytes(share)}`), el("span", "muted", `${Math.round(percent)}%`));
  return el("div", "meter", words, el("div", "track", bar));
}
