// Line icons on a grid of 24.

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";
const PATHS = {
  alert: "M12 4l9 16H3zM12 10v4M12 17v.1",
  bell: "M5 17h14l-2-3v-4a5 5 0 0 0-10 0v4zM10 20.5h4",
  board: "M4 4h4v16H4zM10 4h4v10h-4zM16 4h4v13h-4z",
  bolt: "M13 3L5 13h6l-1 8l9-11h-6z",
  chart: "M4 20h16M7 16v-5M12 16V5M17 16V9",
  chat: "M4 5h16v11H10l-4 4v-4H4z",
  check: "M5 12.5l4.5 4.5L19 7",
  clock: `${RING}M12 7v5l3 2`,
  close: "M6 6l12 12M18 6L6 18",
  dot: "M12 10a2 2 0 1 0 0 4a2 2 0 0 0 0-4",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  fork: "M7 3v18M7 15c0-5 10-2 10-8V3",
  left: "M14 6l-6 6l6 6",
  list: "M9 6h11M9 12h11M9 18h11M4 6h.5M4 12h.5M4 18h.5",
  mail: "M3 6h18v13H3zM3 7l9 7l9-7",
  memory: "M6 3h12v18l-6-4l-6 4z",
  more: "M4.5 12h1M11.5 12h1M18.5 12h1",
  note: "M5 7h14M5 12h14M5 17h8",
  play: "M7 4l13 8l-13 8z",
  plus: "M12 5v14M5 12h14",
  rewind: "M4 4v5h5M4.5 9A8 8 0 1 1 4 13",
  right: "M10 6l6 6l-6 6",
  shield: "M12 3l8 3v5c0 5-3 8-8 10c-5-2-8-5-8-10V6z",
  spark: "M12 3l2.3 6.7L21 12l-6.7 2.3L12 21l-2.3-6.7L3 12l6.7-2.3z",
  team: "M6 4v8a3 3 0 0 0 3 3h10M15 11l4 4l-4 4",
  theme: `${RING}M12 3v18M12 9l5-4M12 15l8-7M12 20l9-8`,
  tool: "M5 7l5 5l-5 5M13 17h6",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
