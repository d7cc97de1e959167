// How each entry of a timeline is drawn.

import { h, link, picture, set } from "./dom.js";
import { fileDiff, showEvent } from "./event.js";
import { between, brief, compact, dollars, percent } from "./format.js";
import { icon } from "./icons.js";
import { reasoningOf } from "./story.js";
import { badge, button, fields, fold, mark, marks, meta, prose, sessionLink, time } from "./ui.js";
import { describe, inline, isInput } from "./words.js";

const CALL_STATES = {
  "job.requested": ["queued", ""],
  "tool.started": ["running", "info"],
  "tool.interrupted": ["interrupted", "warn"],
  "tool.unknown": ["unknown", "warn"],
  "gate.blocked": ["blocked", "bad"],
  "approval.requested": ["needs approval", "warn"],
  "approval.granted": ["approved", "info"],
  "approval.denied": ["denied", "bad"],
  "approval.expired": ["expired", "bad"],
};
const IN_THE_CALLS_ROW = new Set(["job.requested", "tool.started", "tool.finished"]);

function why(event) {
  const opener = button("Why?", () => showEvent(event.position), "quiet.small");
  return set(opener, { title: `Event ${event.position} and its causes` });
}

const row = (sign, tone, ...children) => h("li.entry", mark(sign, tone), h(".body", children));
const when = (event, more) => h(".when", time(event.at), more, why(event));
const top = (event, ...children) => h(".top", h(".what", children), when(event));

export function drawEntry(entry) {
  if (entry.kind === "step") return drawStep(entry);
  if (entry.kind === "call") return row("tool", "", drawCall(entry));
  const [event] = entry.events;
  return isInput(event) || event.type === "run.finished" ? drawMessage(event) : drawAside(event);
}

function drawMessage(event) {
  const { sign, tone, title, text } = describe(event);
  const { data } = event;
  const subject = event.type === "mail.received" ? data.subject : data.name;
  return row(
    sign,
    tone,
    top(event, h("strong", title), marks(data), data.urgent && badge("urgent", "bad")),
    h(
      `.bubble.${tone}`,
      subject && h("strong", subject),
      prose(text, data.payload ? "code" : "") ?? h("span.muted", "No text."),
      data.images?.map(picture),
      data.attachments?.length > 0 && meta(...data.attachments.map((name) => [icon("file"), name])),
    ),
  );
}

function drawAside(event) {
  const { sign, tone, title, text } = describe(event);
  const quiet = text && ["note.added", "context.reset", "notice.raised"].includes(event.type);
  if (quiet)
    return row(
      sign,
      tone,
      top(
        event,
        fold(".aside", title, () => prose(text, "code")),
      ),
    );
  return row(
    sign,
    tone,
    top(event, h("span", title), related(event)),
    prose(text, "muted", 300),
    changes(event),
  );
}

const related = ({ type, data }) => sessionLink(type === "session.forked" ? data.source : data.child);
const changes = (event) =>
  event.type === "file.changed" && fold(".aside", "Changes", () => fileDiff(event.position));

function drawStep({ events, reply, calls, answered }) {
  const last = events.at(-1);
  const { id, model, purpose } = last.data;
  const asked = events.findLast((event) => event.type === "model.requested");
  const micros = events.reduce((sum, event) => sum + (event.data.cost_micros ?? 0), 0);
  const figures = meta(
    model,
    asked && asked !== last && between(asked, last),
    reply?.input_tokens && `${compact(reply.input_tokens)} in, ${compact(reply.output_tokens)} out`,
    reply?.cached_tokens && `${percent(reply.cached_tokens, reply.input_tokens)} cached`,
    micros && dollars(micros),
  );
  const place = { name: last.session, tab: "context", at: (asked ?? last).position };
  const context = link(".button.quiet.small", "session", place, "Context");
  const reasoning = reply && reasoningOf(reply);
  const title = purpose ? h("span", `On the side: ${purpose}`) : h("strong", id.replace(/^step/, "Step "));
  return row(
    "spark",
    purpose ? "" : "accent",
    h(".top", h(".what", title, reply?.truncated && badge("cut off", "warn"), figures), when(last, context)),
    events.filter((event) => event.type === "model.failed").map(drawConsequence),
    !purpose && prose(reasoning, "reasoning", 300),
    last.data.erased && h("p.muted", "[erased]"),
    reply?.text && purpose && fold(".aside", "Reply", () => prose(reply.text)),
    reply && !answered && !purpose && prose(reply.text),
    calls.map(drawCall),
  );
}

function stateOf(events) {
  const last = events.findLast(
    ({ type }) => type in CALL_STATES || ["tool.finished", "tool.settled"].includes(type),
  );
  if (last?.type === "tool.finished") return last.data.ok ? ["done", "good"] : ["failed", "bad"];
  if (last?.type === "tool.settled") return last.data.happened ? ["done", "good"] : ["did not happen", ""];
  return CALL_STATES[last?.type] ?? ["not run", ""];
}

function drawCall({ tool, events, arguments: asked }) {
  const lastOf = (type) => events.findLast((event) => event.type === type);
  const [started, finished] = [lastOf("tool.started"), lastOf("tool.finished")];
  const given =
    (started ?? lastOf("job.requested") ?? lastOf("approval.requested"))?.data.arguments ?? asked ?? {};
  const [state, tone] = stateOf(events);
  const summary = [
    h("code", tool),
    h("span.gist", brief(inline(given))),
    started && finished && h("span.took", between(started, finished)),
    badge(state, tone),
  ];
  const details = () => [
    fields(given),
    finished && [h("h3", "Result", marks(finished.data)), prose(describe(finished).text, "code")],
    finished?.data.images.map(picture),
    finished?.data.traceback && prose(finished.data.traceback, "code"),
    started?.data.gates.length > 0 && [
      h("h3", "Gates passed"),
      h(
        ".actions",
        started.data.gates.map((name) => badge(name, "good")),
      ),
    ],
    events.length > 0 && h(".actions", why(started ?? events[0])),
  ];
  const consequences = events.filter((event) => !IN_THE_CALLS_ROW.has(event.type) || event.data.ok === false);
  return h(".call", fold("", summary, details), consequences.map(drawConsequence));
}

function drawConsequence(event) {
  const { sign, tone, title, text } = describe(event);
  const head = h(".top", h(".what", h("span.says", title), related(event)), why(event));
  return h(`.consequence.${tone}`, icon(sign), h(".body", head, prose(text, "", 300), changes(event)));
}
