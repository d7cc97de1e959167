// A session's timeline. It loads one page, at the end or around an event, and grows from there.

import { followText, get, keepFresh } from "./api.js";
import { fill, h, keyed } from "./dom.js";
import { drawEntry } from "./entries.js";
import { eventsOf, hiddenRanges, storyOf } from "./story.js";
import { badge, button, mark } from "./ui.js";

const PAGE_EVENTS = 200;
const NEAR_THE_END_PX = 120;

export async function timeline(session, { params, signal, shown }) {
  const at = Number(params.at) || null;
  const fetchPage = (more) => get("events", { session, limit: PAGE_EVENTS, ...more });
  const list = h("ol.timeline");
  const typed = h(".prose");
  const writing = h(
    "ol.timeline",
    h("li.entry.writing", mark("spark", "accent"), h(".body", h("span.muted", "Thinking…"), typed)),
  );
  const earlier = button("Show earlier", loadEarlier, "wide");
  const later = button("Show later", loadLater, "wide");
  const [first, resets] = await Promise.all([
    fetchPage({ newest: true, at }),
    at && fetchPage({ type: "context.reset", after: at, limit: 1000 }),
  ]);
  let events = first.items.reverse();
  earlier.hidden = first.next === null;
  later.hidden = true;

  function draw() {
    const ranges = hiddenRanges([
      ...events,
      ...(resets?.items ?? []).filter((each) => each.position > lastPosition()),
    ]);
    const start = (entry) => entry.events[0].position;
    const undone = (entry) => ranges.some(([after, before]) => after < start(entry) && start(entry) < before);
    const story = storyOf(events);
    const target =
      at &&
      (story.find((entry) => eventsOf(entry).some((event) => event.position === at)) ??
        story.find((entry) => start(entry) > at));
    const drawMarked = (entry) => {
      const node = drawEntry(entry);
      if (undone(entry)) node.querySelector(".what, summary").append(badge("forgotten in a rollback"));
      node.classList.toggle("undone", undone(entry));
      node.classList.toggle("target", entry === target);
      return node;
    };
    keyed(
      list,
      story,
      start,
      drawMarked,
      (entry) => `${eventsOf(entry).length} ${entry.answered} ${undone(entry)}`,
    );
    const latest = events.findLast(({ type }) => type.startsWith("model.") || type === "run.finished");
    writing.hidden = !later.hidden || latest?.type !== "model.requested";
    if (writing.hidden) fill(typed);
  }

  const lastPosition = () => events.at(-1)?.position ?? 0;

  async function loadEarlier() {
    const page = await fetchPage({ newest: true, after: events[0].position });
    const fromTheEnd = document.documentElement.scrollHeight - scrollY;
    events = [...page.items.reverse(), ...events];
    earlier.hidden = page.next === null;
    draw();
    scrollTo(0, document.documentElement.scrollHeight - fromTheEnd);
  }

  async function loadLater() {
    const page = await fetchPage({ after: lastPosition() });
    const following = list.isConnected && later.hidden && scrollY > 0 && isAtTheEnd();
    events = [...events, ...page.items.filter((event) => event.position > lastPosition())];
    later.hidden = page.next === null;
    draw();
    if (following) scrollTo(0, document.documentElement.scrollHeight);
  }

  followText(session, signal, (text) => typed.append(h("span", text)));
  await keepFresh(signal, (event) => event.session === session && later.hidden, loadLater, 100);
  shown(() => {
    if (at) list.querySelector(".target")?.scrollIntoView({ block: "center" });
    else if (!earlier.hidden) scrollTo(0, document.documentElement.scrollHeight);
  });
  return [earlier, list, writing, later];
}

const isAtTheEnd = () => scrollY + innerHeight > document.documentElement.scrollHeight - NEAR_THE_END_PX;
