// Shows the tooltip that follows the pointer.

import { fill, h } from "../../dom/elements.ts";
import { breakable } from "../../dom/words.ts";
import type { Point } from "../../layout/geometry.ts";
import type { Hit } from "../../plot/hit.ts";
import type { VisibleEdge } from "../../visible/edges.ts";
import { labelOf } from "../../visible/edges.ts";
import { nameOf } from "../../visible/tree.ts";

const OFFSET = 14;

function aboutEdge(edge: VisibleEdge): HTMLElement[] {
  const meaning = {
    data: labelOf(edge),
    control: "Runs before it; passes no value.",
    saved: "Values that the gradients keep from the forward pass.",
    back: "Carried into the next step.",
  }[edge.kind];
  return [h("b", "", `${nameOf(edge.from)} → ${nameOf(edge.to)}`), h("div", "faint", meaning)];
}

function about({ box, part, edge, mark }: Hit): (HTMLElement | false)[] {
  if (mark) return [h("b", "", mark.title), h("div", "faint", "Click to go to the op")];
  if (edge) return aboutEdge(edge);
  if (!box || part === "inside") return [];
  if (part === "focus") return [h("div", "", "Give this box the whole view")];
  const op = box.row?.op;
  const source = box.tree.graph.sources[op?.librarySource ?? op?.source ?? -1];
  const types = box.canOpen ? [] : (box.row?.values ?? []).map(([, type]) => type.text);
  return [
    h("b", "", breakable(nameOf(box))),
    h(
      "div",
      "faint",
      breakable(
        op?.name ??
          (box.item.kind === "scope" && !box.item.role ? box.item.id.replace(/#\w+\//, "") : ""),
      ),
    ),
    h("div", "", [...new Set(types)].slice(0, 4).join(", ")),
    !!source?.text && h("code", "", source.text),
    box.canOpen && h("div", "faint", part === "header" ? "Click to close" : "Click to open"),
  ];
}

export class Tooltip {
  readonly element = h("div", { class: "tooltip", role: "tooltip", hidden: true });

  show(hit: Hit, point: Point): void {
    const content = about(hit);
    const area = this.element.parentElement;
    this.element.hidden = !content.length;
    if (!content.length || !area) return;
    fill(this.element, content);
    const { offsetWidth: width, offsetHeight: height } = this.element;
    const x = Math.max(0, Math.min(point.x + OFFSET, area.clientWidth - width));
    const fitsBelow = point.y + OFFSET + height < area.clientHeight;
    const y = fitsBelow ? point.y + OFFSET : point.y - OFFSET - height;
    this.element.style.transform = `translate(${x}px, ${y}px)`;
  }
}
