// Lays out a whole view from the inside out, one box at a time, and flattens the result.

import { visibleEdges } from "../visible/edges.ts";
import type { Box, View } from "../visible/tree.ts";
import { isOpen } from "../visible/tree.ts";
import type { Block, DrawnLeg, Tools } from "./block.ts";
import { openBlock } from "./block.ts";
import type { Point, Rect } from "./geometry.ts";
import { boundsOf, moved } from "./geometry.ts";
import type { Label } from "./labels.ts";
import { legsByBox } from "./routes.ts";
import type { Line } from "./text.ts";
import { closedSize, linesOf, widthOf } from "./text.ts";

export interface PlacedBox extends Rect {
  box: Box;
  lines: Line[];
  titleX: number;
  /** The width of each line. */
  widths: number[];
  isOpen: boolean;
  /** How many open boxes it is in. */
  depth: number;
}

export interface PlacedLeg extends DrawnLeg {
  bounds: Rect;
}

export interface Scene {
  view: View;
  bounds: Rect;
  /** Parents first. */
  boxes: Map<Box, PlacedBox>;
  legs: PlacedLeg[];
  labels: Label[];
}

export async function layOut(view: View, tools: Tools): Promise<Scene> {
  const legs = legsByBox(view, visibleEdges(view));

  async function blockOf(box: Box): Promise<Block> {
    const lines = linesOf(box);
    if (!isOpen(view, box)) {
      return { box, lines, titleX: 0, ports: new Map(), ...closedSize(box, lines, tools.measure) };
    }
    const children = await Promise.all(box.children.map(blockOf));
    return openBlock(box, lines, children, legs.get(box) ?? [], tools);
  }

  const root = await blockOf(view.root);
  const bounds = { x: 0, y: 0, width: root.width, height: root.height };
  const scene: Scene = { view, bounds, boxes: new Map(), legs: [], labels: [] };

  function add(
    { box, lines, titleX, width, height, inside }: Block,
    { x, y }: Point,
    depth: number,
  ): void {
    const widths = lines.map((line) => widthOf(line, tools.measure));
    const placed = {
      box,
      lines,
      titleX,
      widths,
      x,
      y,
      width,
      height,
      depth,
      isOpen: Boolean(inside),
    };
    if (box.parent) scene.boxes.set(box, placed);
    if (!inside) return;
    for (const child of inside.children) {
      add(child.block, moved(child.at, placed), box.parent ? depth + 1 : depth);
    }
    for (const leg of inside.legs) {
      const curve = leg.curve.map((point) => moved(point, placed));
      scene.legs.push({ ...leg, curve, bounds: boundsOf(curve) });
    }
    for (const label of inside.labels) scene.labels.push(moved(label, placed));
  }

  add(root, bounds, 0);
  return scene;
}
