// A session's events, grouped the way a person reads them: steps with their calls, between other entries.
// It works on any stretch of a session, so a long one need not be loaded whole.

import { parsed } from "./format.js";
import { isBookkeeping, isInput } from "./words.js";

const ABOUT_A_CALL = /^(tool|job|gate|approval|mail)\./;
const ROUTINE = ["job.requested", "tool.started", "tool.finished"];

/** Entries are {kind, events}: an "event" alone, a "step" with `calls`, or a "call" that code made. */
export function storyOf(events) {
  const entries = [];
  const steps = new Map();
  const calls = new Map();
  const callAt = new Map();
  let asking = null;

  function callOf({ type, data, cause }) {
    const id =
      data.call || (type.startsWith("gate.") && data.subject) || (ABOUT_A_CALL.test(type) && data.id);
    if (!id || !(calls.has(id) || data.tool)) return type === "run.finished" ? null : callAt.get(cause);
    if (!calls.has(id)) {
      calls.set(id, { kind: "call", id, tool: data.tool, events: [] });
      const chosen = type !== "job.requested" && id.startsWith("call") && asking;
      (chosen ? asking.calls : entries).push(calls.get(id));
    }
    return calls.get(id);
  }

  for (const event of events) {
    const { type, data } = event;
    if (type.startsWith("model.")) {
      if (!steps.has(data.id)) {
        steps.set(data.id, { kind: "step", events: [], calls: [] });
        entries.push(steps.get(data.id));
      }
      const step = steps.get(data.id);
      step.events.push(event);
      if (type === "model.responded") {
        step.reply = data;
        steps.delete(data.id);
        if (!data.purpose) asking = step;
      }
    } else if (isInput(event)) {
      entries.push({ kind: "event", events: [event] });
    } else if (!isBookkeeping(event)) {
      const call = callOf(event);
      if (call) call.events.push(event);
      else entries.push({ kind: "event", events: [event] });
      if (type === "tool.started") callAt.set(event.position, call);
      if (type === "run.finished" && asking?.reply.text === data.text) asking.answered = true;
    }
  }
  for (const step of entries) if (step.reply && !step.reply.purpose) step.calls = asAsked(step);
  return entries.filter((entry) => !isRoutine(entry));
}

/** Memory's own jobs run for every message. They are of interest only if something came of them. */
function isRoutine({ kind, tool, events }) {
  const uneventful = ({ type, data }) => ROUTINE.includes(type) && data.ok !== false;
  return kind === "call" && tool.startsWith("memory_") && events.every(uneventful);
}

/** The reply holds each call's arguments but not its id. Ids count up in the reply's order. */
function asAsked({ reply, calls }) {
  const unclaimed = calls.toSorted((one, other) => one.id.localeCompare(other.id, "en", { numeric: true }));
  const asked = reply.tools.map((tool, index) => {
    const at = unclaimed.findIndex((call) => call.tool === tool);
    const [call] = at < 0 ? [{ kind: "call", tool, events: [] }] : unclaimed.splice(at, 1);
    return { ...call, arguments: parsed(reply.calls[index]?.arguments ?? "{}") };
  });
  return [...asked, ...unclaimed];
}

export const eventsOf = (entry) => [entry, ...(entry.calls ?? [])].flatMap((each) => each.events);

/** The ranges of positions that rollbacks now hide from the session. */
export function hiddenRanges(events) {
  return events.findLast(({ type, data }) => type === "context.reset" && data.masked)?.data.masked ?? [];
}

/** Each provider hands its reasoning over under a name of its own. */
export function reasoningOf({ extra }) {
  const parts = [extra.thinking_blocks, extra.reasoning_details, extra.reasoning_items].flat();
  const texts = parts.flatMap((part) => part?.thinking ?? part?.text ?? part?.summary ?? []);
  const text = extra.reasoning_content || texts.map((each) => each?.text ?? each).join("\n\n");
  return typeof text === "string" ? text : "";
}
