// The page of servers, and how far behind their replicas are.

import { get } from "./api.js";
import { badge, counted, el, empty, fill, heading, number, table } from "./dom.js";
import { attempt, repeat } from "./tasks.js";

const REFRESH_MS = 3000;
const COLUMNS = [
  { title: "Server" },
  { title: "State", kind: "tight" },
  { title: "Replica lag", kind: "tight" },
  { title: "Registries" },
  ...["Logs", "Values", "Messages"].map((title) => ({ title, kind: "number", isLabelled: true })),
];

/** @type {Page} */
export async function serversPage(main, signal) {
  const card = el("section", "card", empty("Loading…"));
  fill(main, heading("Servers", "Each by its own word."), card);
  const show = async () => fill(card, table(COLUMNS, (await get("servers", {}, signal)).map(row)));
  await repeat(REFRESH_MS, signal, () => attempt(card, show));
}

/** @param {Server} server */
function row(server) {
  const { logs_behind: logs, records_behind: records } = server;
  const about = [...server.addresses, server.version && `version ${server.version}`].filter(Boolean).join(" · ");
  const lag = logs ? badge(`${counted(logs, "log")} behind, by ${counted(records ?? 0, "record")}`, "warn") : badge("no lag", "good");
  const registries = (server.registries ?? []).map(({ name, votes, behind }) =>
    badge(name + (votes ? "" : " (copy)") + (behind ? `, ${number(behind)} behind` : ""), behind ? "warn" : ""),
  );
  return [
    el("div", {}, el("strong", {}, server.name), el("p", "muted small", about)),
    el("div", {}, server.up ? badge("up", "good") : badge("down", "bad"), " ", server.leaving && badge("leaving", "warn")),
    server.router ? badge("router") : server.up && lag,
    server.up && el("div", "row", ...registries),
    ...[server.logs, server.values, server.messages].map(number),
  ];
}
