// What the console uses of the API's answers.

interface Problem {
  type: string;
  detail: string;
  hint?: string;
}

interface LogSummary {
  id: string;
  name: string;
  public: boolean;
  meta: Record<string, string>;
}

interface Replica {
  server: string;
  size: number | null;
}

interface LogInfo extends LogSummary {
  size: number;
  first: number;
  owner: string | null;
  writer: string | null;
  readers: string[] | null;
  replicas: Replica[];
  copies: Replica[];
  verifier_key: string;
  checkpoint: string;
}

interface LogRecord {
  n: number;
  time: string;
  data?: string;
  data_base64?: string;
}

interface Series {
  times: number[];
  values: number[];
  count: number;
  non_numeric: number;
  last: number;
}

interface Server {
  name: string;
  addresses: string[];
  up: boolean;
  router: boolean;
  leaving: boolean;
  version: string | null;
  logs: number | null;
  logs_behind: number | null;
  records_behind: number | null;
  values: number | null;
  messages: number | null;
  registries: { name: string; votes: boolean; behind: number }[] | null;
}

interface Usage {
  user: string;
  server: string;
  logs_bytes: number | null;
  mail_bytes: number | null;
  logs_share_bytes: number | null;
  values_bytes: number | null;
  values_share_bytes: number | null;
  weight: number;
  cap_bytes: number | null;
}

interface Entry {
  name: string;
  id: string;
  kind: "user" | "group" | "log";
}

interface User {
  name: string;
  id: string;
  devices: { key: string; label: string }[];
  contact: string | null;
  inboxes: string[];
  forward: string[];
}

interface Message {
  id: string;
  from: string;
  to: string[];
  time: string;
  returns?: string;
  body?: string;
  body_base64?: string;
}

/** Fills `main` with a page, and keeps it up until `signal` says that the user has left. */
type Page = (main: HTMLElement, signal: AbortSignal, id: string) => Promise<void>;
