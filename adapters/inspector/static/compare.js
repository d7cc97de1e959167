// Two sessions side by side.

import { post } from "./api.js";
import { fill, h } from "./dom.js";
import { count, dollars, number } from "./format.js";
import { badge, button, heading, meta, prose, sessionLink } from "./ui.js";

const SAME_SHOWN = 2;

export async function compare({ params }) {
  const { left, right, pairs, same, since } = await post("diff", { left: params.left, right: params.right });
  const differing = pairs.filter((pair) => !pair.same).length;
  const verdict = same ? "They say and do the same." : `They differ in ${count(differing, "message")}.`;
  return [
    heading("Compare", [verdict, since && ` The figures count from the fork, at event ${since}.`]),
    h(".pair.totals", totals(left, "A"), totals(right, "B")),
    h(".stack.tight", stretches(pairs).map(drawStretch)),
  ];
}

function totals(side, letter) {
  const tokens = `${number(side.input_tokens)} in, ${number(side.output_tokens)} out`;
  const figures = meta(
    count(side.steps, "step"),
    count(side.calls, "call"),
    tokens,
    dollars(side.cost_micros),
  );
  return h(
    ".card",
    h("strong", badge(letter, letter === "A" ? "bad" : "good"), " ", sessionLink(side.name)),
    figures,
  );
}

function stretches(pairs) {
  const found = [];
  for (const pair of pairs) {
    if (found.at(-1)?.[0].same === pair.same) found.at(-1).push(pair);
    else found.push([pair]);
  }
  return found;
}

function drawStretch(pairs) {
  const folded = pairs[0].same ? pairs.slice(0, -SAME_SHOWN) : [];
  if (folded.length < 2) return pairs.map(drawPair);
  const gap = h(".stack.tight");
  fill(
    gap,
    button(
      `Show ${count(folded.length, "identical message")}`,
      () => fill(gap, folded.map(drawPair)),
      "wide",
    ),
  );
  return [gap, pairs.slice(-SAME_SHOWN).map(drawPair)];
}

function drawPair({ left, right, same }) {
  const side = (said, kind, letter) =>
    said
      ? h(`.message.${kind}`, h(".role", `${letter} · ${said.role}`), prose(said.text, "", 400))
      : h(".message.absent");
  return same
    ? side(left, "same", "Both")
    : h(".pair", side(left, "removed", "A"), side(right, "added", "B"));
}
