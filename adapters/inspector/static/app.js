// The frame around the screens: navigation, routing by the address's hash, and the connection's state.

import { followLog, get, live } from "./api.js";
import { compare } from "./compare.js";
import { fill, h, link, set } from "./dom.js";
import { relative } from "./format.js";
import { history } from "./history.js";
import { icon } from "./icons.js";
import { log } from "./log.js";
import { memory } from "./memory.js";
import { countNeeds, needs } from "./needs.js";
import { pending } from "./pending.js";
import { rollback } from "./rollback.js";
import { session } from "./session.js";
import { sessions } from "./sessions.js";
import { spend } from "./spend.js";
import { timers } from "./timers.js";
import { button, callout, empty, heading } from "./ui.js";

const MENU = [
  ["", "Needs you", "bell"],
  ["sessions", "Sessions", "chat"],
  ["pending", "Pending", "board"],
  ["memory", "Memory", "memory"],
  ["timers", "Timers", "clock"],
  ["spend", "Spend", "chart"],
  ["history", "History", "rewind"],
  ["log", "Log", "list"],
];
const SCREENS = new Map(
  Object.entries({
    "": needs,
    sessions,
    session,
    compare,
    pending,
    memory,
    timers,
    spend,
    history,
    rollback,
    log,
  }),
);
const UNDER = { session: "sessions", compare: "sessions", rollback: "history" };
const TICK_MS = 20_000;

const main = set(h("main"), { tabindex: -1 });
const needed = h("span.count");
const connection = set(h(".connection"), { role: "status" });
const links = new Map(MENU.map(([to, label, sign]) => [to, link("", to, {}, icon(sign), h("span", label))]));
const menu = set(h("nav.menu"), { "aria-label": "Screens" });
const paired = new AbortController();
let showing = new AbortController();
let about;

/** A screen is an async function of {params, about, signal, shown}. The signal ends what it listens to. */
async function route() {
  showing.abort();
  const { signal } = (showing = new AbortController());
  const [, name, search] = location.hash.match(/^#?\/?([^?]*)(.*)$/);
  const params = Object.fromEntries(new URLSearchParams(search));
  const afterwards = [];
  for (const box of document.querySelectorAll("dialog")) box.close();
  for (const [to, each] of links) set(each, { "aria-current": to === (UNDER[name] ?? name) && "page" });
  menu.classList.remove("open");
  main.ariaBusy = "true";
  let content;
  try {
    if (!SCREENS.has(name)) throw new Error("There is no such screen.");
    content = await SCREENS.get(name)({ params, about, signal, shown: (then) => afterwards.push(then) });
  } catch (error) {
    content = [
      heading("This cannot be shown", "", button("Try again", route)),
      callout("bad", error.message),
    ];
  }
  if (signal.aborted) return;
  const typing = main.contains(document.activeElement) && document.activeElement.name;
  fill(main, content).ariaBusy = "false";
  scrollTo(0, 0);
  ((typing && main.querySelector(`[name=${typing}]`)) || main).focus({ preventScroll: true });
  for (const then of afterwards) then();
  entitle();
}

function entitle() {
  const count = needed.textContent && `(${needed.textContent}) `;
  document.title = `${count}${main.querySelector("h1")?.textContent ?? ""} · Wakelog`;
}

function showCount(count) {
  fill(needed, count);
  entitle();
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.wakelogTheme = root.dataset.theme = dark ? "light" : "dark";
}

function unpair() {
  paired.abort();
  showing.abort();
  const how = [
    "Run ",
    h("code", "wakelog pair"),
    " where the server runs, and open the link that it prints.",
  ];
  fill(document.body, h("main", empty("This browser is not paired", how)), h(".toasts"));
}

function frame() {
  if (localStorage.wakelogTheme) document.documentElement.dataset.theme = localStorage.wakelogTheme;
  links.get("").append(needed);
  const more = set(h("button.more", icon("more"), h("span", "More")), {
    click: () => menu.classList.toggle("open"),
  });
  const theme = set(h("button", icon("theme"), h("span", "Theme")), { click: switchTheme });
  const entries = [...links.values()];
  fill(menu, entries.slice(0, 4), more, h(".rest", entries.slice(4), theme));
  const skip = button("Skip to the content", () => main.focus(), "skip");
  const side = h("aside", h(".brand", "Wakelog"), menu, connection);
  fill(document.body, skip, side, main, set(h(".toasts"), { role: "status" }));
}

async function start() {
  frame();
  live.addEventListener("unpaired", unpair);
  live.addEventListener("state", ({ detail: up }) => {
    fill(connection, up ? "Live" : "Offline. Trying again…").classList.toggle("down", !up);
  });
  // Erased text must leave the screen too, and a screen keeps what it has loaded.
  live.addEventListener("events", ({ detail }) => detail.type === "erasure.finished" && route());
  setInterval(
    () => document.querySelectorAll("time.ago").forEach((at) => fill(at, relative(at.dateTime))),
    TICK_MS,
  );
  about = await get("about");
  addEventListener("hashchange", route, { signal: paired.signal });
  followLog(about.position, paired.signal);
  await Promise.all([route(), countNeeds(paired.signal, showCount)]);
}

start().catch((error) => fill(main, callout("bad", error.message)));
