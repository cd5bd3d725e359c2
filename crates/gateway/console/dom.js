// Building the page. All text goes in as text nodes, so nothing that a user wrote can become markup.

/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {{ title: string, kind?: string, isLabelled?: boolean }} Column */

const NUMBERS = new Intl.NumberFormat("en");
const TIMES = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });
const PREVIEW_LENGTH = 200;
const LONGEST_SHOWN = 200_000;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<Omit<HTMLElementTagNameMap[Tag], "innerHTML" | "outerHTML">>} properties A string is its classes.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/** @type {(element: Element, ...children: Child[]) => void} */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child instanceof Node ? child : child || child === 0 ? String(child) : [])));
}

/** @type {(text: string, tone?: "good" | "warn" | "bad" | "") => HTMLElement} */
export const badge = (text, tone = "") => el("span", `badge ${tone}`, text);

/** @type {(...children: Child[]) => HTMLElement} */
export const empty = (...children) => el("p", "empty", ...children);

/** @type {(title: string, about: string) => HTMLElement} */
export const heading = (title, about) => el("div", {}, el("h1", {}, title), el("p", "muted", about));

/** @type {(value: number | null) => string} */
export const number = (value) => (value === null ? "" : NUMBERS.format(value));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(date: Date) => string} */
export const localTime = (date) => TIMES.format(date);

/** @type {(text: string) => HTMLElement} */
export const time = (text) => el("time", { dateTime: text, title: text }, localTime(new Date(text)));

/** @type {(count: number) => string} */
export function bytes(count) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** @type {(pairs: [string, Child][]) => HTMLElement} Pairs without a value are left out. */
export const facts = (pairs) =>
  el("dl", {}, ...pairs.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));

/** @type {(columns: Column[], rows: Child[][]) => HTMLElement} On a phone, each row is a block, and some cells are labelled. */
export function table(columns, rows) {
  /** @type {(child: Child, index: number) => HTMLElement} */
  const cell = (child, index) => {
    const { title, kind, isLabelled } = columns[index];
    const element = el("td", kind ?? "", child);
    if (isLabelled) element.dataset.label = title;
    return element;
  };
  const head = el("tr", {}, ...columns.map(({ title, kind }) => el("th", kind ?? "", title)));
  return el("table", "list", el("thead", {}, head), el("tbody", {}, ...rows.map((row) => el("tr", {}, ...row.map(cell)))));
}

/** @type {(text: string | undefined, base64: string | undefined, shortLength?: number) => HTMLElement} A long one unfolds. */
export function payload(text, base64, shortLength = PREVIEW_LENGTH) {
  const whole = text ?? base64 ?? "";
  const mark = text === undefined ? badge("binary, as base64") : whole === "" && badge("empty");
  // JSON has few spaces, and would be broken within a number.
  if (whole.length <= shortLength) return el("div", {}, mark, el("pre", {}, ...whole.split(/(?<=,)(?=")/).flatMap((part) => [part, el("wbr")])));
  const rest = whole.length > LONGEST_SHOWN && el("p", "muted small", `${number(whole.length - LONGEST_SHOWN)} more characters are not shown.`);
  const summary = el("summary", {}, mark, el("code", "preview", `${whole.slice(0, PREVIEW_LENGTH)}…`));
  return el("details", {}, summary, el("pre", {}, whole.slice(0, LONGEST_SHOWN)), rest);
}

/** @type {(skip: number, shown: number, total: number, step: number, go: (skip: number) => void) => HTMLElement | null} */
export function pager(skip, shown, total, step, go) {
  if (shown === total) return null;
  return el(
    "div",
    "row",
    el("span", "muted small grow", `${number(skip + 1)}–${number(skip + shown)} of ${number(total)}`),
    el("button", { disabled: skip === 0, onclick: () => go(Math.max(0, skip - step)) }, "Previous"),
    el("button", { disabled: skip + shown >= total, onclick: () => go(skip + shown) }, "Next"),
  );
}

/** @type {(name: string, content: Blob) => void} */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  el("a", { href, download: name.replace(/[^\p{L}\p{N}._-]+/gu, "-") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
