// Shows the bar above a comparison: the two signatures, and a sentence on what differs.

import { fill, h } from "../../dom/elements.ts";
import type { Graph } from "../../protocol/graph.ts";

const words = (text: string) => text.match(/[\w.?]+|./gs) ?? [];

/** Marks the words that differ: one by one at equal length, else all between the common ends. */
function marked(text: string, other: string): (HTMLElement | string)[] {
  const [own, theirs] = [words(text), words(other)];
  const first = own.findIndex((word, index) => word !== theirs[index]);
  const last = own.findLastIndex(
    (word, index) => word !== theirs[index + theirs.length - own.length],
  );
  return own.map((word, index) => {
    const isBetween = first >= 0 && index >= first && index <= last;
    const differs = own.length === theirs.length ? word !== theirs[index] : isBetween;
    return differs ? h("mark", "", word) : word;
  });
}

export class ComparisonBar {
  readonly element = h("div", {
    class: "comparison",
    role: "region",
    "aria-label": "Comparison",
    hidden: true,
  });

  show(compared: Graph["compared"]): void {
    this.element.hidden = !compared;
    if (!compared) return;
    const [before, after, summary] = compared;
    const side = (title: string, text: string, other: string) =>
      h("div", "scrolls", h("span", "faint", `${title} `), h("code", "", marked(text, other)));
    const signs = [
      ["added", "+"],
      ["removed", "−"],
      ["changed", "~"],
    ];
    const key = signs.map(([change, sign]) =>
      h("span", { "data-change": change }, ` ${sign} ${change} `),
    );
    fill(this.element, [
      side("Before", before, after),
      side("After", after, before),
      h("div", "verdict", h("b", "", summary), h("span", "", key)),
    ]);
  }
}
