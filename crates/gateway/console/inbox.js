// The page of the user's mail. Reading it deletes nothing.

import { get, request } from "./api.js";
import { badge, el, empty, fill, heading, pager, payload, time } from "./dom.js";
import { action, attempt, latest, repeat } from "./tasks.js";

const PAGE_MESSAGES = 20;
const REFRESH_MS = 5000;
const UNFOLDED_LENGTH = 2000;

/** @type {Page} */
export async function inboxPage(main, signal) {
  const [list, next] = [el("div", "stack", empty("Loading…")), latest(signal)];
  let [skip, known] = [0, -1];

  /** @type {(to?: number) => Promise<void>} */
  const show = (to = skip) =>
    attempt(list, async () => {
      [skip, known] = [to, -1];
      /** @type {{ total: number, messages: Message[] }} */
      const { total, messages } = await get("mail", { skip, limit: PAGE_MESSAGES }, next());
      if (skip > 0 && messages.length === 0) return show(Math.max(0, skip - PAGE_MESSAGES));
      known = total;
      const cards = total ? messages.map((message) => card(message, () => show())) : [el("section", "card", empty("No mail."))];
      fill(list, ...cards, pager(skip, messages.length, total, PAGE_MESSAGES, show));
    });

  fill(main, heading("Inbox", "The oldest first. Mail stays until you delete or fetch it."), list);
  // Bodies can be long, so they are fetched again only when the count has changed.
  await repeat(REFRESH_MS, signal, async () => {
    const counted = await get("mail", { limit: 0 }, signal).catch(() => null);
    if (counted?.total !== known) await show();
  });
}

/** @type {(message: Message, refresh: () => Promise<void>) => HTMLElement} */
function card({ id, from, to, time: when, returns, body, body_base64 }, refresh) {
  const report = el("span");
  const remove = async () => {
    if (!confirm(`Delete this message from ${from}, for good?`)) return;
    await request(`mail/${id}`, {}, undefined, "DELETE");
    await refresh();
  };
  const envelope = el("div", "grow", el("strong", {}, from), el("p", "muted small", time(when), ` · to ${to.join(", ")}`));
  const head = el("div", "row unbroken", envelope, returns && badge("returned", "warn"), report, action("Delete", report, remove));
  return el("article", "card", head, payload(body, body_base64, UNFOLDED_LENGTH));
}
