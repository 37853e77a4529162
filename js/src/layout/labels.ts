// Puts each tensor's shape beside one of its edges, where there is space.

import { labelOf } from "../visible/edges.ts";
import type { Curve, Point, Rect } from "./geometry.ts";
import { grown, overlaps, sample } from "./geometry.ts";
import type { Leg } from "./routes.ts";
import type { Measure } from "./text.ts";
import { EDGE_FONT_SIZE, printable } from "./text.ts";

export interface Label extends Rect {
  text: string;
}

const CELL = 48;
const HEIGHT = 11;
const GAP = 5;
const FURTHEST_SAMPLE = 24;

class Obstacles {
  readonly #cells = new Map<number, Rect[]>();
  readonly #large: Rect[] = [];

  add(rect: Rect): void {
    if (rect.width * rect.height > 400 * CELL * CELL) this.#large.push(rect);
    else {
      for (const key of this.#keys(rect)) {
        if (!this.#cells.get(key)?.push(rect)) this.#cells.set(key, [rect]);
      }
    }
  }

  touch(rect: Rect): boolean {
    for (const other of this.#large) if (overlaps(rect, other)) return true;
    for (const key of this.#keys(rect)) {
      for (const other of this.#cells.get(key) ?? []) if (overlaps(rect, other)) return true;
    }
    return false;
  }

  /** Returns the grid cells under a rectangle. Distant cells may share a key, which is harmless. */
  #keys({ x, y, width, height }: Rect): number[] {
    const keys = [];
    for (let column = Math.floor(x / CELL); column * CELL <= x + width; column++) {
      for (let row = Math.floor(y / CELL); row * CELL <= y + height; row++)
        keys.push(row * 1024 + column);
    }
    return keys;
  }

  /** The first free place for a label, to the right or the left of one of the points. */
  beside(points: Point[], width: number, gap: number): Rect | undefined {
    for (const { x, y } of points.slice(1, FURTHEST_SAMPLE)) {
      for (const left of [x + gap, x - gap - width]) {
        const rect = { x: left, y: y - HEIGHT / 2, width, height: HEIGHT };
        if (!this.touch(grown(rect, 1))) return rect;
      }
    }
    return undefined;
  }
}

export function placeLabels(
  drawn: { leg: Leg; curve: Curve }[],
  boxes: Rect[],
  measure: Measure,
): Label[] {
  const obstacles = new Obstacles();
  for (const box of boxes) obstacles.add(box);
  const sampled = drawn.map(({ leg, curve }) => ({ leg, points: sample(curve, 4) }));
  for (const { points } of sampled) {
    for (const { x, y } of points) obstacles.add({ x: x - 1, y: y - 1, width: 2, height: 2 });
  }
  const labels: Label[] = [];
  const labelled = new Set<string>();
  for (const { leg, points } of sampled) {
    const edge = leg.edges[0];
    // An input shows its own shape, and an edge is labelled where it starts.
    if (!edge || leg.tail.child !== edge.from || edge.from.item.kind === "input") continue;
    const text = edge.from.item.shows_shape ? "" : printable(labelOf(edge));
    const tensor = `${edge.from.id}\n${text}`;
    if (!text || labelled.has(tensor)) continue;
    const width = measure(text, EDGE_FONT_SIZE, false);
    const place = obstacles.beside(points, width, GAP) ?? obstacles.beside(points, width, 3 * GAP);
    if (!place) continue;
    labels.push({ ...place, text });
    labelled.add(tensor);
    obstacles.add(place);
  }
  return labels;
}
