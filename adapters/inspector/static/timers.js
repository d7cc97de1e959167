// Timers and patrols: when each fires next, and what its last firing found.

import { get, keepFresh, ofType, post } from "./api.js";
import { h, keyed, link } from "./dom.js";
import { icon } from "./icons.js";
import * as ui from "./ui.js";

const CONCLUSIONS = {
  nothing: ["found nothing", "good"],
  finding: ["reported", "warn"],
  same: ["same as before", ""],
  broken: ["broken", "bad"],
};
const KINDS = [
  ["after", "Once, after a while (90m)"],
  ["at", "Once, at a time (2027-03-01 09:00)"],
  ["every", "Again and again (2h)"],
  ["cron", "By cron (0 9 * * 1-5)"],
];

export async function timers({ about, signal }) {
  const list = h(".stack");
  const none = ui.empty("No timers", "Set one here, or under [timers] in wakelog.toml.");
  await keepFresh(signal, ofType("timer.", "rollback."), async () => {
    const found = await get("timers");
    keyed(list, found, (timer) => timer.name, drawTimer);
    none.hidden = found.length > 0;
  });
  const add =
    about.agents.length > 0 && ui.button([icon("plus"), "Set a timer"], () => askTimer(about), "primary");
  return [ui.heading("Timers", "What wakes your agents when nobody writes.", add), list, none];
}

function drawTimer(timer) {
  const path = (verb) => `timers/${encodeURIComponent(timer.name)}/${verb}`;
  const [conclusion, tone] = CONCLUSIONS[timer.conclusion] ?? [];
  async function fire() {
    const firing = await post(path("fire"));
    ui.toast(`${timer.name}: ${firing.text || CONCLUSIONS[firing.conclusion]?.[0] || firing.conclusion}`);
  }
  const cancel = () =>
    ui.ask(
      "Cancel this timer?",
      "Cancel the timer",
      ui.prose(timer.prompt, "bubble"),
      () => post(path("cancel")),
      "danger",
    );
  const setter = { config: "in the config", owner: "set by you" };
  return h(
    "article.card.item",
    ui.mark("clock", tone === "bad" ? "bad" : "accent"),
    h(
      ".body",
      h(".what", h("strong", timer.name), ui.badge(timer.schedule), ui.badge(conclusion, tone)),
      ui.prose(timer.prompt, "", 300),
      ui.meta(
        timer.next && ["next ", ui.ago(timer.next)],
        timer.last && link("", "session", { name: timer.session }, "last fired ", ui.ago(timer.last)),
        timer.agent,
        Object.hasOwn(setter, timer.set_by)
          ? setter[timer.set_by]
          : ["set in ", ui.sessionLink(timer.set_by)],
      ),
    ),
    ui.actions(ui.button("Fire now", fire), timer.set_by !== "config" && ui.button("Cancel", cancel)),
  );
}

function askTimer({ agents }) {
  const timezone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const controls = [
    ui.field("What should be done?", ui.textarea("prompt", "", { required: true, rows: 3 })),
    ui.field("Kind", ui.select("kind", KINDS)),
    ui.field("When", ui.input("when", { required: true }), `Times are in ${timezone}.`),
    ui.field(
      "Report",
      ui.select("report", [
        ["always", "Always"],
        ["findings", "Only if something is found"],
      ]),
    ),
    agents.length > 1 && ui.field("Agent", ui.select("agent", agents)),
  ];
  ui.ask("Set a timer", "Set", controls, ({ kind, when, ...rest }) =>
    post("timers", { ...rest, [kind]: when, timezone }),
  );
}
