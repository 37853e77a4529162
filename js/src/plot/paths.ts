// Builds SVG paths for Plotly's path shapes, which know lines and Bézier curves but no arcs.

import type { Curve, Point, Rect } from "../layout/geometry.ts";
import { between, distance, last, sample } from "../layout/geometry.ts";
import { at } from "../protocol/graph.ts";

const ARROW_LENGTH = 7;
const ARROW_HALF_WIDTH = 3.2;
const STUB = 14;

const xy = (x: number, y: number) => `${x.toFixed(1)},${y.toFixed(1)}`;
const point = ({ x, y }: Point) => xy(x, y);

export function boxPath({ x, y, width, height }: Rect, radius: number): string {
  const r = Math.min(radius, height / 2, width / 2);
  const [right, bottom] = [x + width, y + height];
  return (
    `M${xy(x + r, y)}L${xy(right - r, y)}Q${xy(right, y)} ${xy(right, y + r)}` +
    `L${xy(right, bottom - r)}Q${xy(right, bottom)} ${xy(right - r, bottom)}` +
    `L${xy(x + r, bottom)}Q${xy(x, bottom)} ${xy(x, bottom - r)}` +
    `L${xy(x, y + r)}Q${xy(x, y)} ${xy(x + r, y)}Z`
  );
}

export function curvePath(curve: Curve): string {
  return curve.map((each, i) => (i === 0 ? "M" : i % 3 === 1 ? "C" : " ") + point(each)).join("");
}

export function arrowPath(curve: Curve): string {
  const tip = last(curve);
  const before = sample(curve.slice(-4), 2).findLast((each) => distance(each, tip) > 6) ?? {
    x: tip.x,
    y: tip.y - 1,
  };
  const base = between(tip, before, ARROW_LENGTH / distance(tip, before));
  const share = ARROW_HALF_WIDTH / ARROW_LENGTH;
  const [dx, dy] = [(tip.y - base.y) * share, (base.x - tip.x) * share];
  return `M${point(tip)}L${xy(base.x + dx, base.y + dy)}L${xy(base.x - dx, base.y - dy)}Z`;
}

/** The two ends of an edge that is too long to draw. They slant, to stay clear of drawn edges. */
export function stubs(curve: Curve): [Curve, Curve] {
  const [start, end] = [at(curve, 0), last(curve)];
  const line = (a: Point, b: Point) => [a, a, b, b];
  return [
    line(start, { x: start.x + 1.6 * STUB, y: start.y + 0.7 * STUB }),
    line({ x: end.x - 1.6 * STUB, y: end.y - 0.7 * STUB }, end),
  ];
}

export function signPath({ x, y }: Point, sign: "plus" | "minus"): string {
  const across = `M${xy(x - 4, y)}L${xy(x + 4, y)}`;
  return sign === "plus" ? `${across}M${xy(x, y - 4)}L${xy(x, y + 4)}` : across;
}

/** Draws four corners: the icon that gives a box the whole view. */
export function cornersPath({ x, y }: Point): string {
  const corner = (dx: number, dy: number) =>
    `M${xy(x + 2 * dx, y + 5 * dy)}L${xy(x + 5 * dx, y + 5 * dy)}L${xy(x + 5 * dx, y + 2 * dy)}`;
  return corner(-1, -1) + corner(1, -1) + corner(1, 1) + corner(-1, 1);
}
