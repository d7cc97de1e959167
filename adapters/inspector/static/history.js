// Snapshots to go back to, the rollbacks so far, and checks of the whole log.

import { get, keepFresh, ofType, post } from "./api.js";
import { h, keyed, link } from "./dom.js";
import { showReplay } from "./experiments.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import * as ui from "./ui.js";

const OCCASIONS = {
  hourly: "hourly",
  risk: "before a risky call",
  rollback: "before a rollback",
  shutdown: "at shutdown",
};

export async function history({ signal }) {
  const list = h(".card.flush.rows");
  const none = ui.empty("No snapshots yet", "You can also roll back from any event, under “Why?”.");
  const { load, more } = ui.pager(
    (after) => get("events", { type: "snapshot.taken,rollback.made", newest: true, limit: 50, after }),
    (events) => {
      keyed(list, events, (event) => event.position, drawMoment);
      none.hidden = events.length > 0;
    },
  );
  await keepFresh(signal, ofType("snapshot.", "rollback."), load);
  const buttons = [
    ui.button("Verify the log", verify),
    ui.button("Replay all", () => showReplay()),
    ui.button([icon("plus"), "Take a snapshot"], snapshot, "primary"),
  ];
  return [
    ui.heading("History", "A rollback rewinds what agents believe, never what happened.", buttons),
    list,
    none,
    more,
  ];
}

function drawMoment({ type, position, at, data }) {
  const facts = ui.meta(
    `event ${position}`,
    ui.time(at),
    ...(data.sessions ?? []).map((name) => ui.sessionLink(name)),
  );
  if (type === "rollback.made") {
    return h(
      ".row",
      ui.mark("rewind", "warn"),
      h(".body", h("strong", `Rolled back to event ${data.to}`), facts),
    );
  }
  return h(
    ".row",
    ui.mark("memory", data.occasion === "named" ? "accent" : ""),
    h(".body", h(".what", h("strong", data.name), ui.badge(OCCASIONS[data.occasion])), facts),
    link(".button", "rollback", { to: data.name }, "Roll back…"),
  );
}

function snapshot() {
  const name = ui.field(
    "Name",
    ui.input("name", { required: true }),
    "The name is permanent, so keep people out of it.",
  );
  ui.ask("Take a snapshot", "Take it", name, (values) => post("snapshots", values));
}

function verify() {
  const verdict = ({ problem, events }) =>
    problem
      ? ui.callout("bad", problem)
      : ui.callout("good", `The hash chain holds through all ${count(events, "event")}.`);
  ui.dialog("Verify the log", "form", ui.later(get("verify").then(verdict)));
}
