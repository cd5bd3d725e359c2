// Signing in, and showing the page that the address names.

import { hear } from "./alarm.js";
import { get, token } from "./api.js";
import { el, fill } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { logPage } from "./log.js";
import { logsPage } from "./logs.js";
import { groupPage, peoplePage, userPage } from "./people.js";
import { serversPage } from "./servers.js";
import { attempt, failure, latest, repeat } from "./tasks.js";
import { usagePage } from "./usage.js";

const ALARM_POLL_MS = 3000;

/** @type {Map<string, [Page, string]>} Each page, and the tab that it is under. */
const PAGES = new Map([
  ["logs", [logsPage, "logs"]],
  ["log", [logPage, "logs"]],
  ["servers", [serversPage, "servers"]],
  ["usage", [usagePage, "usage"]],
  ["people", [peoplePage, "people"]],
  ["user", [userPage, "people"]],
  ["group", [groupPage, "people"]],
  ["inbox", [inboxPage, "inbox"]],
]);

const [main, nav, account] = ["main", "nav", "#account"].map((selector) => /** @type {HTMLElement} */ (document.querySelector(selector)));
const [nextPage, nextSession] = [0, 1].map(() => latest(new AbortController().signal));

function route() {
  const linked = location.hash.match(/^#token=(.+)/)?.[1];
  if (linked) {
    history.replaceState(null, "", "#/logs");
    return signIn(linked);
  }
  if (!token.get()) return askForToken();
  const [, name = "", id = ""] = location.hash.match(/^#\/(\w+)(?:\/([0-9a-f]{64}))?$/) ?? [];
  const [page, tab] = PAGES.get(name) ?? [logsPage, "logs"];
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.hash === `#/${tab}` ? "page" : null;
  const place = el("div", "stack", el("p", "empty", "Loading…"));
  fill(main, place);
  attempt(place, () => page(place, nextPage(), id));
}

/** @param {string} secret */
async function signIn(secret) {
  const signal = nextSession();
  token.set(secret);
  nav.hidden = false;
  route();
  const user = el("span", "muted");
  fill(account, user, el("button", { className: "link", onclick: () => askForToken() }, "Sign out"));
  const info = await get("token", {}, signal).catch(() => null);
  fill(user, info?.user);
  // The pages say so when the gateway does not answer.
  if (info?.scopes.console !== false) repeat(ALARM_POLL_MS, signal, () => get("alarms", {}, signal).then(hear, () => {}));
}

/** @param {unknown} [refusal] */
function askForToken(refusal) {
  token.set(null);
  nextPage();
  nextSession();
  nav.hidden = true;
  fill(account);
  const input = el("input", { type: "password", required: true, placeholder: "vlt_…", ariaLabel: "Token", autocomplete: "off" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(input.value.trim());
  };
  const advice = ["Open the link that ", el("code", {}, "vinelog gateway"), " prints, or paste a token from "];
  fill(
    main,
    el(
      "form",
      { className: "card narrow", onsubmit },
      el("h1", {}, "Sign in"),
      el("p", "muted", ...advice, el("code", {}, "vinelog token create NAME --console"), "."),
      refusal ? failure(refusal) : null,
      el("div", "row", input, el("button", "primary", "Sign in")),
    ),
  );
}

addEventListener("hashchange", route);
addEventListener("refused-token", (event) => askForToken(/** @type {CustomEvent} */ (event).detail));
const kept = token.get();
if (kept && !location.hash.startsWith("#token=")) signIn(kept);
else route();
