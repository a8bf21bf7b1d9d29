// Calls to the public API. The cookie has one half of the login, and this origin's storage the other.

import { h, sleep } from "./dom.js";

const STORED = "spacebox.csrf";

export const session = { user: null, org: null };

export class Refusal extends Error {
  constructor(message, status) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
    this.status = status;
  }
}

export function query(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function request(method, path, { json, body, headers, signal } = {}) {
  const own = { "X-Space-CSRF": localStorage.getItem(STORED) ?? "", ...headers };
  if (method !== "GET") own["Idempotency-Key"] = crypto.getRandomValues(new Uint32Array(4)).join("-");
  if (json) own["Content-Type"] = "application/json";
  const options = {
    method,
    headers: own,
    body: json ? JSON.stringify(json) : body,
    signal,
    cache: "no-store",
  };
  const response = await fetch(path, options).catch((error) => {
    throw signal?.aborted ? error : new Refusal("the server cannot be reached", 0);
  });
  if (response.ok) return response;
  const content = await response.json().catch(() => ({}));
  if (response.status === 401 && session.user) forget();
  const message = content.message ?? content.error?.message ?? content.error;
  throw new Refusal(message ?? `the server answered ${response.status}`, response.status);
}

export async function call(method, path, json) {
  const response = await request(method, path, { json });
  return response.status === 204 ? null : response.json();
}

export const get = (path, values = {}) => call("GET", path + query(values));

/** The first `most` items of a listing, and whether it has more. */
export async function items(path, values = {}, most = 1000) {
  const data = [];
  let cursor;
  do {
    const page = await get(path, { ...values, limit: Math.min(1000, most - data.length), cursor });
    data.push(...page.data);
    cursor = page.next_cursor;
  } while (cursor && data.length < most);
  return { data, more: Boolean(cursor) };
}

/** Waits for the operation that a request becomes, and gives its result. */
export async function perform(method, path, json) {
  const accepted = await (await request(method, path, { json, headers: { Prefer: "wait=1" } })).json();
  dispatchEvent(new Event("refresh"));
  let operation = accepted.operation;
  while (!operation?.completed_at) {
    if (operation) await sleep(0.4);
    operation = await get(`/v1/operations/${accepted.operation_id}`);
  }
  if (operation.terminal_error) throw new Refusal(operation.terminal_error.message, 409);
  return operation.result;
}

export async function* events(path, signal) {
  const response = await request("GET", path, { headers: { Accept: "text/event-stream" }, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const whole = (rest + part.value).split("\n\n");
    rest = whole.pop();
    for (const event of whole) {
      const data = event.split("\n").find((line) => line.startsWith("data:"));
      if (data) yield JSON.parse(data.slice(5));
    }
  }
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/** As bytes of no type, which no browser would open as a page of this origin. */
export async function download(path, name) {
  const blob = new Blob([await (await request("GET", path)).blob()], { type: "application/octet-stream" });
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function forget() {
  localStorage.removeItem(STORED);
  session.user = null;
  dispatchEvent(new PopStateEvent("popstate"));
}

export async function resume() {
  if (session.user || !localStorage.getItem(STORED)) return;
  try {
    Object.assign(session, await get("/auth/v1/me"));
  } catch (error) {
    if (error.status !== 401) throw error;
  }
}

export async function logIn(email, password) {
  const { csrf_token, user, org } = await call("POST", "/auth/v1/sessions", {
    email,
    password,
    cookie: true,
  });
  localStorage.setItem(STORED, csrf_token);
  Object.assign(session, { user, org });
}

export async function logOut() {
  await call("DELETE", "/auth/v1/session");
  forget();
}
