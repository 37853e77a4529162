// Places the marks that lead to the ops that findings are about.

import type { Point, Rect } from "../layout/geometry.ts";
import { boundsOf, distance, grown, holds, overlaps } from "../layout/geometry.ts";
import type { PlacedBox, Scene } from "../layout/scene.ts";
import type { CatalogPayload } from "../protocol/schema.ts";
import { PATH_SEPARATOR } from "../protocol/schema.ts";
import type { Box, Tree } from "../visible/tree.ts";

export interface Mark {
  path: string;
  title: string;
}

export interface PlacedMark extends Mark {
  /** The op, or the closed box that holds it. */
  placed: PlacedBox;
  badge: Point;
}

// These are in pixels, as a mark keeps its size at any zoom.
export const BADGE_RADIUS = 8;
export const NOTE_FONT_SIZE = 12;
export const NOTE_LINE_HEIGHT = 16;
const GAP = 13;
const STEP = 16;
const MOST_INPUTS = 3;

export function marksOf({ sites, findings }: CatalogPayload, key: string): Mark[] {
  return [...sites.flatMap((site) => site.findings), ...findings].flatMap(({ op, title }) =>
    op?.[0] === key ? [{ path: op[1], title }] : [],
  );
}

/** The op's box. If that has not arrived or is folded away, the nearest op around it. */
function nearestBox(tree: Tree, path: string): Box | undefined {
  const end = path.lastIndexOf(PATH_SEPARATOR);
  return tree.find(path) ?? (end < 0 ? undefined : nearestBox(tree, path.slice(0, end)));
}

export function placeMarks(scene: Scene, marks: Mark[]): PlacedMark[] {
  return marks.flatMap((mark) => {
    const box = nearestBox(scene.view.root.tree, mark.path);
    const shown = box && [...box.ancestors, box].filter((each) => scene.boxes.has(each)).at(-1);
    const placed = shown && shown !== scene.view.root && scene.boxes.get(shown);
    return placed ? [{ ...mark, placed, badge: { x: placed.x + placed.width, y: placed.y } }] : [];
  });
}

/** The shapes that go into an op and come out of it. Edges show them only where there is space. */
export function shapesOf({ row, home }: Box): string {
  const shape = ({ text, dtype }: { text: string; dtype: string }) => text.slice(dtype.length);
  const inputs = (row?.inputs ?? []).flatMap(([number, port]) => {
    const type = home?.subgraph.rows[number]?.values[port]?.[1];
    return type?.isArray ? [shape(type)] : [];
  });
  const output = row?.values[0]?.[1];
  if (!output?.isArray || shape(output) === "[]") return "";
  const isShort = inputs.length > 0 && inputs.length <= MOST_INPUTS;
  return isShort ? `${inputs.join(" and ")} → ${shape(output)}` : shape(output);
}

/** The nearest place on screen for a box's note. Neither it nor its line covers another box. */
export function noteBeside(
  box: Rect,
  lines: string[],
  scene: Scene,
  seen: Rect,
  scale: number,
): Rect {
  const width = (Math.max(...lines.map(pixelsWide)) + 10) / scale;
  const height = (lines.length * NOTE_LINE_HEIGHT + 8) / scale;
  const [gap, step] = [GAP / scale, STEP / scale];
  const beside = {
    x: box.x + box.width + gap,
    y: box.y + (box.height - height) / 2,
    width,
    height,
  };
  const places = [beside, { ...beside, x: box.x - gap - width }];
  const grid: Rect[] = [];
  for (let x = seen.x + step / 2; x + width < seen.x + seen.width; x += step) {
    for (let y = seen.y + step / 2; y + height < seen.y + seen.height; y += step)
      grid.push({ x, y, width, height });
  }
  const far = (place: Rect) => distance(middleOf(place), middleOf(box));
  const closed = [...scene.boxes.values()].filter((each) => !each.isOpen && overlaps(each, seen));
  const isFree = (place: Rect) =>
    holds(seen, place) && !closed.some((each) => overlaps(grown(place, gap / 2), each));
  const others = closed.filter((each) => !holds(each, middleOf(box)));
  const isInReach = (place: Rect) => {
    const leader = grown(boundsOf(leaderBetween(box, place)), gap / 4);
    return !others.some((each) => overlaps(leader, each));
  };
  const isClear = (place: Rect) => isFree(place) && isInReach(place);
  return (
    places.find(isClear) ??
    grid.sort((a, b) => far(a) - far(b)).find(isClear) ??
    [...places, ...grid].find(isFree) ??
    beside
  );
}

/** An estimate for the widest usual font, in which spaces and punctuation take half a letter. */
const pixelsWide = (text: string) => 4.2 * (text.length + text.replace(/[ ,[\]il]/g, "").length);

const middleOf = ({ x, y, width, height }: Rect) => ({ x: x + width / 2, y: y + height / 2 });

/** The shortest line between two rectangles, near enough. */
export function leaderBetween(a: Rect, b: Rect): [Point, Point] {
  const nearest = ({ x, y, width, height }: Rect, to: Point) => ({
    x: Math.max(x, Math.min(to.x, x + width)),
    y: Math.max(y, Math.min(to.y, y + height)),
  });
  const start = nearest(a, middleOf(b));
  return [start, nearest(b, start)];
}
