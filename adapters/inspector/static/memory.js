// What the agents believe: notes by tier, with search, each note's source and history, and correction.

import { get, keepFresh, ofType, post } from "./api.js";
import { h, keyed, link } from "./dom.js";
import { showEvent } from "./event.js";
import { icon } from "./icons.js";
import * as ui from "./ui.js";

const TIERS = {
  hot: "going on now",
  warm: "stable facts",
  cold: "lessons",
  journal: "what was done",
  summary: "summaries",
};
const TONES = { hot: "bad", warm: "warn", cold: "info" };
const WRITABLE = ["hot", "warm", "cold", "journal"];

export async function memory({ params, signal }) {
  const { q, tier, at } = params;
  const list = h(".notes");
  const none = ui.empty(
    q ? "Nothing was found" : "No notes here",
    q ? "Try other words." : "Agents write notes as they work, and you can add your own.",
  );
  const search = async () => ({ items: await get("memory", { q, tier, at, limit: 50 }), next: null });
  const { load, more } = ui.pager(
    q ? search : (after) => get("memory/notes", { tier, at, after }),
    (notes) => {
      keyed(
        list,
        notes,
        (note) => note.position,
        (note) => drawNote(note, !at),
      );
      none.hidden = notes.length > 0;
    },
  );
  await keepFresh(signal, ofType("memory.written", "memory.forgotten", "rollback."), load);
  const choices = Object.fromEntries(
    Object.keys(TIERS).map((name) => [name, name[0].toUpperCase() + name.slice(1)]),
  );
  return [
    ui.heading(
      "Memory",
      at ? `As it stood at event ${at}.` : "What your agents believe, and where each note came from.",
      ui.button([icon("plus"), "Add a note"], add, "primary"),
    ),
    ui.filters(
      "memory",
      params,
      ui.labelled(
        "Search",
        ui.input("q", { type: "search", placeholder: "Search as an agent would", value: q }),
      ),
      ui.labelled(
        "As of event",
        ui.input("at", { type: "number", min: 1, placeholder: "As of event", value: at }),
      ),
    ),
    ui.tabs("memory", params, "tier", { "": "All", ...choices }),
    list,
    none,
    more,
  ];
}

const badges = (note) => [
  ui.badge(note.tier, TONES[note.tier]),
  note.public && ui.badge("public", "good"),
  ui.marks(note),
];
const origin = (note) => (note.session ? ["from ", ui.sessionLink(note.session, note.position)] : "from you");

function drawNote(note, current) {
  const small = (label, action) => ui.button(label, action, "quiet.small");
  return h(
    "article.card.note",
    h(".what", badges(note), h("span.name.muted.line", note.key)),
    ui.prose(note.text, "", 400),
    ui.meta(origin(note), ui.ago(note.written), note.agent && `only for ${note.agent}`),
    ui.actions(
      small("Source", () => showEvent(note.position)),
      small("History", () => showHistory(note)),
      current && [small("Correct", () => correct(note)), small("Forget", () => forget(note))],
    ),
  );
}

function showHistory({ key, agent }) {
  const draw = (version) =>
    h(
      ".card.note",
      h(".what", version.current && ui.badge("current", "accent"), badges(version)),
      ui.prose(version.text),
      ui.meta(
        origin(version),
        ui.time(version.written),
        link(
          "",
          "rollback",
          { to: version.position - 1, session: version.session },
          "Roll back to before it",
        ),
      ),
    );
  const versions = get("memory/history", { key }).then((all) =>
    all
      .filter((each) => each.agent === agent)
      .reverse()
      .map(draw),
  );
  ui.dialog("History of a note", "drawer", h("code", key), ui.later(versions));
}

function controls(note) {
  const tiers = [...new Set([...WRITABLE, note.tier])].map((name) => [name, `${name}: ${TIERS[name]}`]);
  return [
    ui.field("Text", ui.textarea("text", note.text, { required: true })),
    ui.field("Tier", ui.select("tier", tiers, note.tier)),
    ui.tick("public", "Outsiders may be told this", note.public),
    note.untrusted && ui.tick("trust", "I vouch for it, though it came from an untrusted session"),
  ];
}

function add() {
  ui.ask("Add a note", "Add", controls({ tier: "warm" }), (values) =>
    post("memory", { ...values, public: "public" in values }),
  );
}

function correct(note) {
  const { key, agent } = note;
  ui.ask("Correct a note", "Save", controls(note), ({ text, tier, ...ticked }) =>
    post("memory/edit", {
      key,
      agent,
      text,
      tier: tier === note.tier ? null : tier,
      public: "public" in ticked,
      trust: "trust" in ticked,
    }),
  );
}

function forget({ key, agent, text }) {
  const about = [
    ui.prose(text, "bubble"),
    h("p.muted", "Agents will no longer be told this. Its history stays in the log."),
  ];
  ui.ask("Forget this note?", "Forget", about, () => post("memory/forget", { key, agent }), "danger");
}
