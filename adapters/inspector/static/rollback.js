// A rollback's plan, with what each file would become. Nothing changes until it is confirmed.

import { get, post } from "./api.js";
import { fill, h, link } from "./dom.js";
import { drawDiff } from "./event.js";
import { count, dollars, parsed } from "./format.js";
import * as ui from "./ui.js";
import { inline } from "./words.js";

const DIFFS_OPEN = 5;
const FATES = { restore: ["put back", "info"], delete: ["deleted", "bad"], keep: ["kept", ""] };

export async function rollback({ params }) {
  const target = { to: params.to, session: params.session };
  const plan = await post("rollback", { ...target, dry_run: true });
  const scope = target.session
    ? [
        "Only ",
        ui.sessionLink(target.session),
        " and its sub-agents. ",
        link("", "rollback", { to: target.to }, "Include all sessions"),
      ]
    : "All sessions.";
  const title = ui.heading(`Roll back to ${/^\d+$/.test(target.to) ? "event " : ""}${target.to}`, scope);
  if (![plan.sessions, plan.beliefs, plan.files, plan.undos].some((each) => each.length)) {
    return [
      title,
      ui.empty("Nothing to roll back", "No conversation, note, timer or file has changed since then."),
    ];
  }
  const refeed = ui.tick(
    "refeed",
    `Hand the ${count(plan.handled.length, "forgotten input")} to the agents again`,
  );
  const body = h(".stack");
  async function carryOut() {
    const done = await post("rollback", { ...target, refeed: refeed.control.checked });
    const back = done.way_back && link("", "rollback", { to: done.way_back }, "Take this rollback back");
    fill(
      body,
      ui.callout("good", h("strong", "Rolled back. "), back),
      done.problems.map((problem) => ui.callout("bad", problem)),
      drawPlan(done),
    );
    scrollTo(0, 0);
  }
  const confirm = h(
    ".card.stack",
    plan.handled.length > 0 && refeed,
    ui.actions(ui.button("Roll back", carryOut, "danger"), link(".button", "history", {}, "Leave it")),
  );
  return [
    title,
    fill(
      body,
      ui.callout("info", "This is the plan. Nothing has changed yet."),
      drawPlan(plan, target),
      confirm,
    ),
  ];
}

function drawPlan(plan, target) {
  const part = (title, items, draw) =>
    items.length > 0 &&
    ui.section(
      title,
      h(
        ".card.flush.rows",
        items.map((item, index) => h(".row", h(".body", draw(item, index)))),
      ),
    );
  const deed = (each) => [
    h(
      ".what",
      h("code", each.tool),
      ui.badge(each.ending, each.ending === "done" ? "" : "warn"),
      ui.sessionLink(each.session, each.position),
    ),
    ui.prose(inline(parsed(each.arguments)), "muted"),
    each.remark,
  ];
  const belief = (each) => [
    h(".what", ui.badge(each.action, each.action === "forget" ? "bad" : "good"), h("span.muted", each.fold)),
    ui.prose(each.text),
    each.remark,
  ];
  return [
    part("Already happened, and cannot be taken back", plan.irreversible, deed),
    part("Calls that are undone", plan.undos, deed),
    part("Memory and timers", plan.beliefs, belief),
    part("Files", plan.files, (file, index) => drawFile(file, target, index < DIFFS_OPEN)),
    part("Inputs that are forgotten", plan.handled, (each) =>
      h(".top", h("span.line", each.text), ui.sessionLink(each.session, each.position)),
    ),
    plan.sessions.length > 0 &&
      ui.section(
        "Conversations that are rewound",
        h(".card", ui.meta(...plan.sessions.map((name) => ui.sessionLink(name)))),
      ),
    plan.config_changes.length > 0 &&
      ui.callout(
        "warn",
        `These settings have changed since, and stay as they are: ${plan.config_changes.join(", ")}.`,
      ),
    h(
      "p.muted",
      plan.spent_micros > 0 && `The ${dollars(plan.spent_micros)} spent since then stays spent. `,
      plan.queued > 0 && `Still queued: ${count(plan.queued, "input")}.`,
    ),
  ];
}

function drawFile({ path, action, remark }, target, open) {
  const summary = [h("code", path), ui.badge(...FATES[action]), h("span.muted", remark)];
  if (!target || action === "keep") return h(".what", summary);
  const diff = () => ui.later(get("rollback/diff", { ...target, path }).then(drawDiff));
  return Object.assign(ui.fold(".aside", summary, diff), { open });
}
