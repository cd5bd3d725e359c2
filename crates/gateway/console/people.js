// The pages of users and groups.

import { get } from "./api.js";
import { badge, el, empty, facts, fill, heading, pager, table } from "./dom.js";
import { attempt, latest, searchBox } from "./tasks.js";

const PAGE_ENTRIES = 25;

/** @type {Page} */
export async function peoplePage(main, signal) {
  const text = searchBox("Search users and groups", () => lists.forEach(({ show }) => show(0)));
  const lists = ["Users", "Groups"].map((title) => {
    const [place, next] = [el("div", "stack", empty("Loading…")), latest(signal)];
    /** @type {(skip: number) => Promise<void>} */
    const show = (skip) =>
      attempt(place, async () => {
        const { total, entries } = await get(title.toLowerCase(), { text: text.value.trim(), skip, limit: PAGE_ENTRIES }, next());
        fill(place, list(entries), pager(skip, entries.length, total, PAGE_ENTRIES, show));
      });
    return { show, card: el("section", "card", el("h2", {}, title), place) };
  });
  const cards = el("div", "columns", ...lists.map(({ card }) => card));
  fill(main, heading("People", "Users and groups, each proved back to the network's founding."), el("div", "row", text), cards);
  await Promise.all(lists.map(({ show }) => show(0)));
}

/** @type {Page} */
export async function userPage(main, signal, id) {
  /** @type {User} */
  const user = await get(`users/${id}`, {}, signal);
  const about = facts([
    ["Id", el("code", {}, user.id)],
    ["Contact", user.contact],
    ["Inbox servers", user.inboxes.join(", ")],
    ["Mail is forwarded to", user.forward.join(", ")],
  ]);
  const devices = facts(user.devices.map(({ label, key }) => [label || "No label", el("code", {}, key)]));
  const cards = [card("About", about), card("Devices", user.devices.length ? devices : empty("They have not joined yet."))];
  fill(main, el("div", "row", el("h1", {}, user.name), badge("user")), el("div", "columns", ...cards));
}

/** @type {Page} */
export async function groupPage(main, signal, id) {
  const queries = [{}, { all: true }, { list: "owner" }, { list: "friend" }];
  const [group, ...lists] = await Promise.all([get(`names/${id}`, {}, signal), ...queries.map((query) => get(`groups/${id}/members`, query, signal))]);
  const cards = ["Members", "All users, through nested groups", "Owners", "Friends"].map((title, index) => {
    const place = el("div", "stack");
    /** @type {(skip: number) => void} */
    const show = (skip) => {
      const page = lists[index].slice(skip, skip + PAGE_ENTRIES);
      fill(place, list(page), pager(skip, page.length, lists[index].length, PAGE_ENTRIES, show));
    };
    show(0);
    return card(title, place);
  });
  fill(main, el("div", "row", el("h1", {}, group.name), badge("group")), el("div", "columns", ...cards));
}

/** @type {(title: string, content: HTMLElement) => HTMLElement} */
const card = (title, content) => el("section", "card", el("h2", {}, title), content);

/** @param {Entry[]} entries */
function list(entries) {
  const rows = entries.map(({ name, id, kind }) => [el("a", { href: `#/${kind}/${id}` }, name), el("code", { title: id }, id.slice(0, 12))]);
  return rows.length ? table([{ title: "Name" }, { title: "Id", kind: "tight muted" }], rows) : empty("None.");
}
