// The HTTP API. Every address is relative, because the router may be mounted under a prefix.

import { query } from "./dom.js";

const RECONNECT_MS = 2000;

/** Fires "events" (with the event as `detail`), "resumed", "state" and "unpaired". */
export const live = new EventTarget();
const announce = (name, detail) => live.dispatchEvent(new CustomEvent(name, { detail }));

/** JSON whose long integers, such as ids, keep their digits when they are shown or sent back. */
export function exactly(json) {
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(json, (_, value, read) => (isRounded(value) && read ? JSON.rawJSON(read.source) : value));
}

async function request(path, options) {
  const response = await fetch(`v1/${path}`, options).catch(() => {
    throw new Error("The server does not answer. Is `wakelog serve` running?");
  });
  if (response.status === 401) announce("unpaired");
  if (response.ok) return exactly(await response.text());
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server failed with status ${response.status}.`);
}

export const get = (path, params = {}) => request(path + query(params));

export const post = (path, body = {}) =>
  request(path, {
    method: "POST",
    headers: { "content-type": "application/json", "x-wakelog": "1" },
    body: JSON.stringify(body),
  });

export const inSession = (name, rest) => `sessions/${encodeURIComponent(name)}/${rest}`;

export async function summaryOf(session) {
  const [found] = (await get("sessions", { session })).items;
  if (!found) throw new Error(`There is no session “${session}”.`);
  return found;
}

/** Holds a stream only while the tab is in view: a browser allows a server just six connections. */
function whileVisible(signal, pathOf, onData, onState = () => {}) {
  let source, retry;
  let turn = 0;
  const stop = () => {
    turn += 1;
    source?.close();
    clearTimeout(retry);
  };
  const lost = () => {
    stop();
    onState(false);
    retry = setTimeout(start, RECONNECT_MS);
  };
  async function start() {
    stop();
    if (document.hidden || signal.aborted) return;
    const mine = turn;
    const path = await pathOf().catch(() => null);
    if (mine !== turn) return;
    if (!path) return lost();
    source = new EventSource(`v1/${path}`);
    source.onopen = () => onState(true);
    source.onmessage = (message) => onData(JSON.parse(message.data));
    source.onerror = lost;
  }
  document.addEventListener("visibilitychange", start, { signal });
  signal.addEventListener("abort", stop);
  start();
}

/** After a gap, screens load again instead of being sent all that they missed. */
export function followLog(position, signal) {
  const fromTheEnd = async () => {
    const now = (await get("about")).position;
    if (now !== position) {
      const erasures = await get("events", { type: "erasure.finished", after: position, limit: 1 });
      for (const erasure of erasures.items) announce("events", erasure);
      announce("resumed");
    }
    position = now;
    return `events/stream?after=${now}`;
  };
  const hear = (event) => {
    position = event.position;
    announce("events", event);
  };
  whileVisible(signal, fromTheEnd, hear, (up) => announce("state", up));
}

export function followText(session, signal, onText) {
  whileVisible(signal, async () => inSession(session, "text"), onText);
}

/** Runs `load` now, and again after events that are `wanted`: one run at a time, with a pause between. */
export async function keepFresh(signal, wanted, load, pauseMs = 300) {
  let [busy, stale] = [true, false];
  async function drain() {
    busy = true;
    while (stale && !signal.aborted) {
      stale = false;
      // What is on screen stays. The connection's state is shown apart, and the next event tries again.
      await load().catch(console.warn);
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
    busy = false;
  }
  const spoil = () => {
    stale = true;
    if (!busy) drain();
  };
  live.addEventListener("events", ({ detail }) => wanted(detail) && spoil(), { signal });
  live.addEventListener("resumed", spoil, { signal });
  await load();
  drain();
}

export const ofType =
  (...starts) =>
  (event) =>
    starts.some((start) => event.type.startsWith(start));
export const always = () => true;
