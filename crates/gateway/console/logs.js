// The page that searches logs.

import { Refusal, get } from "./api.js";
import { badge, el, empty, fill, heading, number, pager, table } from "./dom.js";
import { attempt, latest, searchBox } from "./tasks.js";

const PAGE_LOGS = 25;
const COLUMNS = [
  { title: "Name" },
  { title: "Metadata", kind: "muted small" },
  { title: "Access", kind: "tight" },
  { title: "Replicas", kind: "tight" },
  { title: "Records", kind: "number", isLabelled: true },
];

/** @type {Page} */
export async function logsPage(main, signal) {
  const [results, next] = [el("section", "card", empty("Loading…")), latest(signal)];
  const [text, owner] = ["Search by name, pattern or id", "Owner, if not you"].map((label) => searchBox(label, () => show(0)));
  text.className = "grow";

  /** @type {(skip: number) => Promise<void>} */
  const show = (skip) =>
    attempt(results, async () => {
      const search = next();
      const { total, logs } = await find(text.value.trim(), owner.value.trim(), skip, search);
      const none = text.value || owner.value ? empty("No log matches.") : empty("No logs yet. Make one with ", el("code", {}, "vinelog create NAME"), ".");
      fill(results, total ? table(COLUMNS, logs.map((log) => row(log, search))) : none, pager(skip, logs.length, total, PAGE_LOGS, show));
    });

  fill(main, heading("Logs", "Your own, or those that another user shares with you."), el("div", "row", text, owner), results);
  await show(0);
}

/** @type {(text: string, owner: string, skip: number, signal: AbortSignal) => Promise<{ total: number, logs: LogSummary[] }>} */
async function find(text, owner, skip, signal) {
  if (/^[0-9a-f]{64}$/i.test(text)) return { total: 1, logs: [await get(`logs/${text}`, {}, signal)] };
  const [name, registry] = text.split("@");
  const pattern = (name.includes("*") ? name : `*${name}*`) + (registry ? `@${registry}` : "");
  return get("logs", { pattern, owner: owner || undefined, skip, limit: PAGE_LOGS }, signal);
}

/** @type {(log: LogSummary, signal: AbortSignal) => (Node | string)[]} */
function row(log, signal) {
  const [replicas, size] = [el("span"), el("span")];
  get(`logs/${log.id}`, {}, signal).then(
    (/** @type {LogInfo} */ info) => {
      const current = info.replicas.filter((replica) => replica.size !== null && replica.size >= info.size).length;
      fill(replicas, badge(`${current} of ${info.replicas.length} current`, current === info.replicas.length ? "good" : "warn"));
      fill(size, number(info.size));
    },
    (error) => fill(replicas, error instanceof Refusal && error.kind === "verification" ? badge("Verification failed", "bad") : badge("unavailable", "warn")),
  );
  const meta = Object.entries(log.meta).map(([key, value]) => `${key}=${value}`).join(", ");
  const link = el("a", { href: `#/log/${log.id}` }, el("strong", {}, log.name));
  return [link, meta.length > 120 ? `${meta.slice(0, 120)}…` : meta, badge(log.public ? "public" : "private"), replicas, size];
}
