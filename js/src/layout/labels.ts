// Puts each tensor's shape beside one of its edges, where there is room.

import { labelOf } from "../visible/wires.ts";
import type { Curve, Rect } from "./geometry.ts";
import { grown, overlaps, sample } from "./geometry.ts";
import type { Leg } from "./routes.ts";
import type { Measure } from "./text.ts";
import { EDGE_FONT_SIZE, printable } from "./text.ts";

export interface Label extends Rect {
  text: string;
}

const CELL = 96;
const HEIGHT = 11;
const GAP = 5;
const FURTHEST_SAMPLE = 24;

class Obstacles {
  readonly #cells = new Map<string, Rect[]>();
  readonly #large: Rect[] = [];

  add(rect: Rect): void {
    if (rect.width * rect.height > 100 * CELL * CELL) this.#large.push(rect);
    else for (const key of this.#keys(rect)) this.#cell(key).push(rect);
  }

  touch(rect: Rect): boolean {
    const near = [this.#large, ...this.#keys(rect).map((key) => this.#cell(key))];
    return near.some((rects) => rects.some((other) => overlaps(rect, other)));
  }

  #cell(key: string): Rect[] {
    if (!this.#cells.has(key)) this.#cells.set(key, []);
    return this.#cells.get(key) as Rect[];
  }

  #keys({ x, y, width, height }: Rect): string[] {
    const keys = [];
    for (let column = Math.floor(x / CELL); column * CELL <= x + width; column++) {
      for (let row = Math.floor(y / CELL); row * CELL <= y + height; row++)
        keys.push(`${column},${row}`);
    }
    return keys;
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
    for (const point of points) obstacles.add(grown({ ...point, width: 0, height: 0 }, 1));
  }
  const labels: Label[] = [];
  const labelled = new Set<string>();
  for (const { leg, points } of sampled) {
    const wire = leg.wires[0];
    // An input shows its own shape, and a wire is labelled where it starts.
    if (!wire || leg.tail.child !== wire.from || wire.from.item.kind === "input") continue;
    const text = wire.from.item.shows_shape ? "" : printable(labelOf(wire));
    const tensor = `${wire.from.id}\n${text}`;
    if (!text || labelled.has(tensor)) continue;
    const width = measure(text, EDGE_FONT_SIZE, false);
    const beside = (gap: number) =>
      points.slice(1, FURTHEST_SAMPLE).flatMap(({ x, y }) =>
        [x + gap, x - gap - width].map((left) => ({
          x: left,
          y: y - HEIGHT / 2,
          width,
          height: HEIGHT,
        })),
      );
    const isFree = (rect: Rect) => !obstacles.touch(grown(rect, 1));
    const place = beside(GAP).find(isFree) ?? beside(3 * GAP).find(isFree);
    if (!place) continue;
    labels.push({ ...place, text });
    labelled.add(tensor);
    obstacles.add(place);
  }
  return labels;
}
