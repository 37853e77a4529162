// Finds the edges between the boxes that are in view.

import { at } from "../protocol/graph.ts";
import type { EdgeKind } from "../protocol/schema.ts";
import type { Box, View } from "./tree.ts";
import { isOpen, visibleBoxes } from "./tree.ts";

export interface VisibleEdge {
  from: Box;
  to: Box;
  kind: EdgeKind;
  hue: number;
  /** The shape of each tensor that it stands for. A closed box can pass several. */
  tensors: Map<string, string>;
}

/** The box at the same place in the copy that is shown, for each set of copies below `top`. */
function inShownCopy(box: Box, top: Box): Box {
  const { parent } = box;
  if (!parent || parent === top) return box;
  const around = inShownCopy(parent, top);
  if (around.item.copies) return around.children[0] ?? around;
  if (around === parent) return box;
  const same = around.members[parent.members.indexOf(box)];
  return same?.item.kind === box.item.kind ? same : around;
}

export function visibleEdges(view: View): VisibleEdge[] {
  const boxes = visibleBoxes(view);
  const visible = new Set(boxes);
  const edges = new Map<string, VisibleEdge>();

  function ends(box: Box, side: "input" | "output", port: number): Box[] {
    let shown: Box | null = box;
    while (shown && !visible.has(shown) && shown !== view.root) shown = shown.parent;
    if (!shown || shown === view.root) return [];
    // It is in a step that is not shown.
    if (shown !== box && isOpen(view, shown)) return [];
    if (shown !== box || !isOpen(view, box)) return [shown];
    const inside = box.children.filter(
      ({ item }) => item.kind === side && item.ports?.includes(port),
    );
    return inside.length ? inside : [box];
  }

  for (const holder of [view.root, ...boxes.filter((box) => isOpen(view, box))]) {
    const instance = holder.innerSubgraph === undefined ? holder.home : holder.inner;
    const all = instance?.boxes ?? [];
    // These edges go from one copy to the next. What enters or leaves any copy meets the one shown.
    if (holder.item.copies) continue;
    for (const stored of instance?.edges.get(holder) ?? []) {
      const [source, output, target, input, kind, label, hue] = stored;
      const producer = at(all, source);
      const [tail, head] = [producer, at(all, target)].map((box) => inShownCopy(box, holder));
      for (const from of ends(tail as Box, "output", output)) {
        for (const to of ends(head as Box, "input", input)) {
          if (from.contains(to) || to.contains(from)) continue;
          const key = `${from.id}\n${to.id}\n${kind}`;
          const edge = edges.get(key) ?? { from, to, kind, hue, tensors: new Map() };
          edge.tensors.set(`${(from === tail ? (tail as Box) : producer).id}:${output}`, label);
          edge.hue ||= hue;
          edges.set(key, edge);
        }
      }
    }
  }
  // Leave out a control edge where a data edge already sets the order.
  return [...edges.values()].filter(
    ({ from, to, kind }) => kind !== "control" || !edges.has(`${from.id}\n${to.id}\ndata`),
  );
}

export function labelOf(edge: VisibleEdge): string {
  if (edge.kind !== "data") return "";
  return edge.tensors.size > 1
    ? `${edge.tensors.size} tensors`
    : ([...edge.tensors.values()][0] ?? "");
}
