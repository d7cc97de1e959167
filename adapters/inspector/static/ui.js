// The parts that screens are made of.

import { address, fill, h, link, set } from "./dom.js";
import { asText, clock, number, relative } from "./format.js";
import { icon } from "./icons.js";

const TOAST_MS = 6000;
const STATUS_TONES = {
  done: "good",
  running: "info",
  queued: "info",
  waiting: "warn",
  failed: "bad",
  stopped: "bad",
};

export const badge = (text, tone = "") => text && h(`span.badge.${tone}`, text);
export const status = (name) => h(`span.badge.status.${STATUS_TONES[name] ?? ""}`, name);
export const mark = (name, tone = "") => h(`span.mark.${tone}`, icon(name));
export const meta = (...parts) =>
  h(
    ".meta",
    parts.map((part) => part && h("span", part)),
  );
export const actions = (...buttons) => h(".actions", buttons);
export const callout = (tone, ...children) => h(`.callout.${tone}`, children);
export const section = (title, ...children) => h("section", h("h2", title), children);
export const empty = (title, text) => h(".empty", h("strong", title), h("p", text));
export const sessionLink = (name, at) => name && link(".name", "session", { name, at }, name);
export const marks = (data) => [
  data.untrusted && badge("untrusted", "warn"),
  data.sensitive && badge("sensitive"),
];
export const go = (screen, params) => location.assign(address(screen, params));

export const ago = (at) =>
  set(h("time.ago", relative(at)), { datetime: at, title: new Date(at).toLocaleString() });
export const time = (at) => set(h("time", clock(at)), { datetime: at, title: new Date(at).toLocaleString() });

export function heading(title, subtitle, ...buttons) {
  return h("header.heading", h("", h("h1", title), subtitle && h(".muted", subtitle)), actions(buttons));
}

export function stats(figures) {
  const given = Object.entries(figures).filter(([, value]) => value);
  return h(
    "dl.stats",
    given.map(([name, value]) => h("", h("dt", name), h("dd", value))),
  );
}

export function toast(text, tone = "") {
  const note = h(`.toast.${tone}`, text);
  document.querySelector(".toasts").replaceChildren(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/**
 * While its action runs it ignores clicks, so nothing is done twice. A failure is shown.
 * A primary one ignores the second click of a double click too: another item may have moved under it.
 */
export function button(label, action, kind = "") {
  const element = h(`button.button.${kind}`, label);
  async function click(event) {
    if (element.ariaBusy === "true" || (event.detail > 1 && kind === "primary")) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message, "bad");
    }
    element.ariaBusy = "false";
  }
  return set(element, { type: "button", click });
}

export const iconButton = (name, label, action) =>
  set(button(icon(name), action, "quiet"), { "aria-label": label });

/** Long text shows its start, and says how much more there is. */
export function prose(text, kind = "", chars = 700) {
  if (!text) return null;
  const element = h(`.prose.${kind}`);
  if (text.length <= chars * 1.2) return fill(element, text);
  const all = button(`Show all ${number(text.length)} characters`, () => fill(element, text), "inline");
  return fill(element, text.slice(0, chars), "… ", all);
}

export function fields(values, chars) {
  const row = ([name, value]) => [h("dt", name), h("dd", prose(asText(value), "", chars))];
  return Object.keys(values).length > 0 && h("dl.fields", Object.entries(values).map(row));
}

/** Its body is drawn when it is first opened. */
export function fold(selector, summary, body) {
  const element = h(`details${selector}`, h("summary", summary));
  return set(element, {
    toggle: () => element.children.length === 1 && element.append(h(".unfolded", body())),
  });
}

export function table(columns, rows) {
  const cell = (value, index) => set(h("td", value), { "data-label": columns[index] });
  const head = h(
    "thead",
    h(
      "tr",
      columns.map((name) => h("th", name)),
    ),
  );
  return h(
    ".card.flush",
    h(
      "table",
      head,
      h(
        "tbody",
        rows.map((row) => h("tr", row.map(cell))),
      ),
    ),
  );
}

export function tabs(screen, params, key, choices) {
  const tab = ([value, label]) =>
    set(link("", screen, { ...params, [key]: value }, label), {
      "aria-current": (params[key] ?? "") === value && "page",
    });
  return h("nav.tabs", Object.entries(choices).map(tab));
}

export function patch(text) {
  const tones = { "+": "added", "-": "removed", "@": "muted" };
  return h(
    "pre.patch",
    text
      .trimEnd()
      .split("\n")
      .map((line) => h(`span.${tones[line[0]] ?? ""}`, line, "\n")),
  );
}

/** A placeholder that a promise fills, with its content or its error. */
export function later(promise) {
  const element = h(".stack", h("p.muted", "Loading…"));
  promise.then(
    (content) => fill(element, content),
    (error) => fill(element, callout("bad", error.message)),
  );
  return element;
}

export const input = (name, more = {}) => set(h("input"), { name, autocomplete: "off", ...more });
export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));
export const tick = (name, label, checked) =>
  h("label.tick", input(name, { type: "checkbox", checked }), label);

export function textarea(name, value = "", more = {}) {
  return Object.assign(set(h("textarea"), { name, rows: 4, ...more }), { value });
}

/** `choices` are values, or pairs of a value and its label. */
export function select(name, choices, chosen) {
  const option = ([value, label = value]) => set(h("option", label), { value, selected: value === chosen });
  return set(
    h(
      "select",
      choices.map((choice) => option([choice].flat())),
    ),
    { name },
  );
}

/** Filters that live in the address, so that a view can be bookmarked. */
export function filters(screen, params, ...controls) {
  const form = h("form.filters", controls, set(h("button"), { hidden: true }));
  const apply = (event) => {
    event.preventDefault();
    go(screen, { ...params, ...Object.fromEntries(new FormData(form)) });
  };
  return set(form, { role: "search", submit: apply, change: apply });
}

export const labelled = (label, control) => set(control, { "aria-label": label });

export function dialog(title, kind, ...children) {
  const element = set(h(`dialog.${kind}`), { "aria-label": title, close: () => element.remove() });
  const close = iconButton("close", "Close", () => element.close());
  document.body.append(fill(element, h("header", h("h2", title), close), h(".stack", children)));
  element.showModal();
  return element;
}

/** A form in a dialog. If `submit` fails, the dialog stays with the cause and all that was typed. */
export function ask(title, verb, controls, submit, kind = "primary") {
  const problem = set(h(""), { role: "alert" });
  const send = h(`button.button.${kind}`, verb);
  const form = h(
    "form.stack",
    controls,
    problem,
    actions(
      send,
      button("Cancel", () => box.close()),
    ),
  );
  const box = dialog(title, "form", form);
  form.querySelector("input, textarea, select")?.focus();
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (send.ariaBusy === "true") return;
    send.ariaBusy = "true";
    try {
      await submit(Object.fromEntries(new FormData(form)));
      box.close();
    } catch (error) {
      if (box.open) fill(problem, callout("bad", error.message));
      else toast(error.message, "bad");
    }
    send.ariaBusy = "false";
  });
}

/** Newest first. `load()` fetches again as many pages as are shown; the button adds one. */
export function pager(fetchPage, show) {
  let pages = 1;
  async function load() {
    const items = [];
    let page = { next: 0 };
    for (let index = 0; index < pages && page.next !== null; index += 1) {
      page = await fetchPage(page.next);
      items.push(...page.items);
    }
    more.hidden = page.next === null;
    show(items);
  }
  function loadMore() {
    pages += 1;
    return load();
  }
  const more = button("Show more", loadMore, "wide");
  return { load, more };
}
