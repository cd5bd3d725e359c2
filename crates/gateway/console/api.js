// Asking the gateway. The token lives in this tab alone, and travels only in a header.

import { raise } from "./alarm.js";

/** @typedef {Record<string, string | number | boolean | undefined>} Query */

const TOKEN = "vinelog token";

export class Refusal extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem.detail);
    this.hint = problem.hint;
    this.kind = problem.type.split(":").at(-1);
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  /** @type {(secret: string | null) => void} */
  set: (secret) => (secret ? sessionStorage.setItem(TOKEN, secret) : sessionStorage.removeItem(TOKEN)),
};

/** @type {(path: string, query?: Query, signal?: AbortSignal, method?: string) => Promise<Response>} */
export async function request(path, query = {}, signal = undefined, method = "GET") {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, String(value)]]));
  const response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, {
    method,
    signal,
    headers: { authorization: `Bearer ${encodeURIComponent(token.get() ?? "")}` },
  });
  if (!response.ok) throw refuse(await response.json());
  return response;
}

/** @type {(path: string, query?: Query, signal?: AbortSignal) => Promise<any>} */
export const get = async (path, query, signal) => (await request(path, query, signal)).json();

/**
 * The lines of an answer that is a stream. One that is cut short fails, with its problem if that came through.
 * @type {(path: string, query: Query, signal: AbortSignal) => Promise<string[]>}
 */
export async function lines(path, query, signal) {
  const reader = (await request(path, query, signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  try {
    for (let part = await reader?.read(); part?.value !== undefined; part = await reader?.read()) text += part.value;
  } catch (error) {
    const [, inLine, inEvent] = text.match(/(?:^|\n)(?:\{"problem":([^\n]*)\}|event: problem\ndata: ([^\n]*))\n/) ?? [];
    throw inLine || inEvent ? refuse(JSON.parse(inLine ?? inEvent)) : error;
  }
  return text.split("\n").filter(Boolean);
}

/** @type {(problem: Problem) => Refusal} */
function refuse(problem) {
  const refusal = new Refusal(problem);
  if (refusal.kind === "verification") raise({ detail: problem.detail, time: new Date().toISOString() });
  if (refusal.kind === "no-token") dispatchEvent(new CustomEvent("refused-token", { detail: refusal }));
  return refusal;
}
