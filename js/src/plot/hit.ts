// Finds what is under the pointer. Plotly's path shapes have no events of their own.

import type { Point } from "../layout/geometry.ts";
import { distance, grown, holds, sample } from "../layout/geometry.ts";
import type { PlacedBox, Scene } from "../layout/scene.ts";
import { HEADER_HEIGHT } from "../layout/text.ts";
import type { VisibleEdge } from "../visible/edges.ts";
import type { Box } from "../visible/tree.ts";
import { focusIcon } from "./figure.ts";
import type { Mark } from "./marks.ts";
import { BADGE_RADIUS, placeMarks } from "./marks.ts";

export interface Hit {
  box?: Box;
  part?: "closed" | "header" | "focus" | "inside";
  edge?: VisibleEdge;
  mark?: Mark;
}

const REACH = 5;

export function hitTest(scene: Scene, point: Point, marks: Mark[], scale: number): Hit {
  const reach = (BADGE_RADIUS + 3) / scale;
  const mark = placeMarks(scene, marks).find(({ badge }) => distance(point, badge) < reach);
  if (mark) return { box: mark.placed.box, mark };
  let innermost: PlacedBox | undefined;
  for (const placed of scene.boxes.values()) if (holds(placed, point)) innermost = placed;
  const box = innermost?.box;
  if (innermost && !innermost.isOpen) return { box, part: "closed" };
  if (innermost && point.y < innermost.y + HEADER_HEIGHT && box !== scene.view.root) {
    return { box, part: distance(point, focusIcon(innermost)) < 11 ? "focus" : "header" };
  }
  const near = scene.legs.find(
    ({ curve, bounds, isAside }) =>
      !isAside &&
      holds(grown(bounds, REACH), point) &&
      sample(curve, REACH).some((each) => distance(each, point) < REACH),
  );
  return { box, part: box && "inside", edge: near?.leg.edges[0] };
}
