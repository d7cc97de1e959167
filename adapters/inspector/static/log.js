// Every raw event, newest first.

import { get, keepFresh } from "./api.js";
import { h, keyed, set } from "./dom.js";
import { showEvent } from "./event.js";
import { brief } from "./format.js";
import { callout, empty, filters, heading, input, labelled, pager, time } from "./ui.js";
import { describe } from "./words.js";

export async function log({ params, signal }) {
  const { type, session, at } = params;
  return [
    heading("Log", "Every event as it was recorded, with Wakelog's own bookkeeping."),
    filters(
      "log",
      params,
      labelled(
        "Types",
        input("type", { type: "search", placeholder: "Types, such as mail, tool.unknown", value: type }),
      ),
      labelled("Session", input("session", { type: "search", placeholder: "Session", value: session })),
      labelled("Up to event", input("at", { type: "number", min: 1, placeholder: "Up to event", value: at })),
    ),
    await eventList(signal, { type, session, at }).catch((error) => callout("bad", error.message)),
  ];
}

export async function eventList(signal, filter) {
  const list = h(".card.flush.rows");
  const none = empty("No event fits", "Try other filters.");
  const { load, more } = pager(
    (after) => get("events", { ...filter, newest: true, after }),
    (items) => {
      keyed(
        list,
        items,
        (event) => event.position,
        (event) => drawEvent(event, !filter.session),
        (event) => event.data.erased,
      );
      none.hidden = items.length > 0;
    },
  );
  await keepFresh(
    signal,
    (event) => !filter.at && (!filter.session || event.session === filter.session),
    load,
    700,
  );
  return [list, none, more];
}

function drawEvent(event, withSession) {
  const { tone, title, text } = describe(event);
  const row = h(
    "button.row.event",
    h("span.position", String(event.position)),
    h(`code.${tone}`, event.type),
    h("span.line", brief(title), text && h("span.muted", ` ${brief(text)}`)),
    withSession && h("span.line.name.muted", event.session),
    time(event.at),
  );
  return set(row, { click: () => showEvent(event.position) });
}
