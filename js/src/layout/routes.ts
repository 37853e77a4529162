// Cuts each edge into legs: one segment inside each open box that it passes through.

import type { VisibleEdge } from "../visible/edges.ts";
import type { Box, View } from "../visible/tree.ts";

/** A child of the box, through one of its ports if it is open; or a port on the box's own border. */
export interface End {
  child?: Box;
  port?: string;
}

export interface Leg {
  tail: End;
  head: End;
  /** Edges that carry one tensor share their legs as far as they go together. */
  edges: VisibleEdge[];
}

function chain(box: Box, root: Box): Box[] {
  const boxes = [];
  for (let each: Box | null = box; each && each !== root; each = each.parent) boxes.push(each);
  return boxes;
}

export function legsByBox(view: View, edges: VisibleEdge[]): Map<Box, Leg[]> {
  const legs = new Map<Box, Map<string, Leg>>();

  function add(edge: VisibleEdge, tail: End, head: End): void {
    const box = (tail.child ?? head.child)?.parent as Box;
    const inBox = legs.get(box) ?? new Map<string, Leg>();
    const key = [tail.child?.id, tail.port, head.child?.id, head.port, edge.kind].join("\n");
    const leg = inBox.get(key) ?? { tail, head, edges: [] };
    leg.edges.push(edge);
    legs.set(box, inBox.set(key, leg));
  }

  for (const edge of edges) {
    const up = chain(edge.from, view.root);
    const down = chain(edge.to, view.root);
    while (up.at(-1) === down.at(-1)) {
      up.pop();
      down.pop();
    }
    const tensor = `${edge.from.id}\n${edge.kind}\n${[...edge.tensors.keys()]}`;
    // An op's own inputs and outputs are its ports; a scope has one for each tensor.
    const through = (boxes: Box[], index: number, side: string): End => {
      const inner = boxes[index - 1];
      if (!inner) return { child: boxes[index] };
      const isOp = inner.parent?.hasEnds;
      return { child: boxes[index], port: `${side} ${isOp ? inner.id : tensor}` };
    };
    for (let index = 1; index < up.length; index++) {
      add(edge, through(up, index - 1, "out"), { port: through(up, index, "out").port });
    }
    add(edge, through(up, up.length - 1, "out"), through(down, down.length - 1, "in"));
    for (let index = 1; index < down.length; index++) {
      add(edge, { port: through(down, index, "in").port }, through(down, index - 1, "in"));
    }
  }
  return new Map([...legs].map(([box, inBox]) => [box, [...inBox.values()]]));
}
