// One event in a drawer: the chain of its causes, its data, and what can be done from there.

import { get } from "./api.js";
import { fill, h, link } from "./dom.js";
import { askFork } from "./experiments.js";
import { brief } from "./format.js";
import {
  actions,
  button,
  dialog,
  fields,
  fold,
  later,
  mark,
  meta,
  patch,
  prose,
  sessionLink,
  time,
} from "./ui.js";
import { describe, isBookkeeping } from "./words.js";

const ENDS_SHOWN = 12;

export function fileDiff(position) {
  return later(get(`events/${position}/diff`).then(drawDiff));
}

export const drawDiff = ({ diff, remark }) => [diff && patch(diff), remark && h("p.muted", remark)];

export function showEvent(position) {
  document.querySelector("dialog.drawer")?.close();
  dialog(`Event ${position}`, "drawer", later(get(`events/${position}/why`).then(explain)));
}

function explain([event, ...causes]) {
  const { title, text } = describe(event);
  const { session, position } = event;
  const silent = ({ type, data }) => type === "model.requested" || (type === "model.responded" && !data.text);
  const telling = causes.filter((cause) => !isBookkeeping(cause) && !silent(cause));
  return [
    h("", h("h3.title", title), meta(h("code", event.type), time(event.at), sessionLink(session, position))),
    prose(text, "bubble", 400),
    event.type === "file.changed" && fileDiff(position),
    h("h3", "What led to it"),
    telling.length
      ? chain([...telling.reverse(), event], event)
      : h("p.muted", "Nothing in the log: it starts here."),
    fold(".aside", "Raw data", () => fields(event.data)),
    actions(
      session && button("Fork from here", () => askFork(session, position)),
      position > 1 && link(".button", "rollback", { to: position - 1, session }, "Roll back to before it"),
    ),
  ];
}

/** From the input that began it, down to the event. The middle of a long chain is folded. */
function chain(events, last) {
  const draw = (event, index) => {
    const { sign, tone, title, text } = describe(event);
    const name =
      event === last ? h("strong", title) : button(title, () => showEvent(event.position), "inline");
    const moved = event.session !== events[index - 1]?.session && sessionLink(event.session, event.position);
    const gist = event !== last && h("p.muted", brief(text));
    return h(
      "li.entry",
      mark(sign, tone),
      h(".body", h(".top", h(".what", name, moved), h(".when", time(event.at))), gist),
    );
  };
  const list = h("ol.timeline.causes");
  const all = () => fill(list, events.map(draw));
  if (events.length <= 3 * ENDS_SHOWN) return all();
  const tail = events.length - ENDS_SHOWN;
  const gap = h("li.entry", mark("more"), h("", button(`Show ${tail - ENDS_SHOWN} more`, all, "inline")));
  const end = events.slice(tail).map((event, index) => draw(event, tail + index));
  return fill(list, events.slice(0, ENDS_SHOWN).map(draw), gap, end);
}
