// Computes with points, rectangles and cubic Bézier paths. y grows downwards.

import { at } from "../protocol/graph.ts";

export interface Point {
  x: number;
  y: number;
}

export interface Size {
  width: number;
  height: number;
}

export interface Rect extends Point, Size {}

/** A start point, then three points for each cubic piece. */
export type Curve = Point[];

export const last = <T>(list: readonly T[]): T => at(list, list.length - 1);

export function moved<T extends Point>(shape: T, by: Point): T {
  return { ...shape, x: shape.x + by.x, y: shape.y + by.y };
}

export function grown(rect: Rect, by: number): Rect {
  return {
    x: rect.x - by,
    y: rect.y - by,
    width: rect.width + 2 * by,
    height: rect.height + 2 * by,
  };
}

export function overlaps(a: Rect, b: Rect): boolean {
  return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height && b.y < a.y + a.height;
}

export function holds(rect: Rect, inner: Point & Partial<Size>): boolean {
  return (
    inner.x >= rect.x &&
    inner.y >= rect.y &&
    inner.x + (inner.width ?? 0) <= rect.x + rect.width &&
    inner.y + (inner.height ?? 0) <= rect.y + rect.height
  );
}

export function boundsOf(shapes: readonly (Point & Partial<Size>)[]): Rect {
  if (!shapes.length) return { x: 0, y: 0, width: 0, height: 0 };
  let [left, top, right, bottom] = [Infinity, Infinity, -Infinity, -Infinity];
  for (const { x, y, width = 0, height = 0 } of shapes) {
    left = Math.min(left, x);
    top = Math.min(top, y);
    right = Math.max(right, x + width);
    bottom = Math.max(bottom, y + height);
  }
  return { x: left, y: top, width: right - left, height: bottom - top };
}

export function between(a: Point, b: Point, share: number): Point {
  return { x: a.x + (b.x - a.x) * share, y: a.y + (b.y - a.y) * share };
}

export const distance = (a: Point, b: Point): number => Math.hypot(a.x - b.x, a.y - b.y);

/** Returns an S-shaped curve that leaves downwards and arrives downwards. */
export function sCurve(from: Point, to: Point): Curve {
  const bend = to.y > from.y ? (to.y - from.y) / 2 : 30;
  return [from, { x: from.x, y: from.y + bend }, { x: to.x, y: to.y - bend }, to];
}

/** Straight lines through the corners, rounded off. */
export function rounded(corners: Point[], radius: number): Curve {
  const curve = [at(corners, 0)];
  const lineTo = (to: Point) => {
    const from = last(curve);
    curve.push(between(from, to, 1 / 3), between(from, to, 2 / 3), to);
  };
  for (let index = 1; index < corners.length - 1; index++) {
    const corner = at(corners, index);
    const toward = (other: Point) =>
      between(corner, other, Math.min(0.5, radius / (distance(corner, other) || 1)));
    lineTo(toward(at(corners, index - 1)));
    curve.push(corner, corner, toward(at(corners, index + 1)));
  }
  lineTo(last(corners));
  return curve;
}

/** Points along the curve, about `spacing` apart, and at most 60 on each piece. */
export function sample(curve: Curve, spacing: number): Point[] {
  const points = [at(curve, 0)];
  for (let index = 0; index + 3 < curve.length; index += 3) {
    const [a, b, c, d] = curve.slice(index, index + 4) as [Point, Point, Point, Point];
    const length = distance(a, b) + distance(b, c) + distance(c, d);
    const steps = Math.min(60, Math.max(1, Math.ceil(length / spacing)));
    for (let step = 1; step <= steps; step++) {
      const t = step / steps;
      const middle = between(b, c, t);
      points.push(
        between(between(between(a, b, t), middle, t), between(middle, between(c, d, t), t), t),
      );
    }
  }
  return points;
}
