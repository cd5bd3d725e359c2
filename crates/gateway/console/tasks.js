// Work that waits, repeats and can fail.

import { Refusal } from "./api.js";
import { el, fill } from "./dom.js";

const TYPING_PAUSE_MS = 200;

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @type {(error: unknown) => boolean} */
export const isCancelled = (error) => error instanceof DOMException && error.name === "AbortError";

/** @type {(error: unknown) => HTMLElement} */
export function failure(error) {
  const refusal = error instanceof Refusal ? error : null;
  const cause = refusal ? refusal.message : "The gateway does not answer, or broke off its answer.";
  const title = refusal?.kind === "verification" && el("strong", {}, "Verification failed: ");
  return el("div", { className: "notice bad", role: "alert" }, el("p", {}, title, cause), refusal?.hint && el("p", "small", refusal.hint));
}

/** @type {(place: HTMLElement, work: () => Promise<unknown>) => Promise<void>} A failure takes the place of what was shown. */
export async function attempt(place, work) {
  try {
    await work();
  } catch (error) {
    if (!isCancelled(error)) fill(place, failure(error));
  }
}

/** @type {(ms: number, signal: AbortSignal, work: () => Promise<unknown>) => Promise<void>} It rests while the tab is hidden. */
export async function repeat(ms, signal, work) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) await work();
    await sleep(ms);
  }
}

/** @type {(outer: AbortSignal) => () => AbortSignal} Each signal that it gives cancels the one before. */
export function latest(outer) {
  let current = new AbortController();
  return () => {
    current.abort();
    current = new AbortController();
    return AbortSignal.any([outer, current.signal]);
  };
}

/** @type {(label: string, search: () => void) => HTMLInputElement} */
export function searchBox(label, search) {
  let timer = 0;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, TYPING_PAUSE_MS);
  };
  return el("input", { type: "search", placeholder: label, ariaLabel: label, spellcheck: false, autocapitalize: "none", oninput });
}

/** @type {(label: string, report: HTMLElement, work: () => Promise<unknown>, className?: string) => HTMLButtonElement} */
export function action(label, report, work, className = "") {
  const onclick = async () => {
    button.disabled = true;
    fill(report);
    await attempt(report, work);
    button.disabled = false;
  };
  const button = el("button", { className, onclick }, label);
  return button;
}
