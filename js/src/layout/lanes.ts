// Routes a loop's carried values from the bottom of its body, round the side, back to the top.

import type { Curve, Rect } from "./geometry.ts";
import { rounded } from "./geometry.ts";

const LANE = 7;
const MOST_SPACE = 56;
const CLEARANCE = 12;

/** One curve for each pair of a next value and the input that it becomes. */
export function loopBack(pairs: [next: Rect, input: Rect][], body: Rect): Curve[] {
  const middle = (rect: Rect) => rect.x + rect.width / 2;
  const lean = ([next, input]: [Rect, Rect]) => (middle(next) + middle(input)) / 2 - middle(body);
  const lane = Math.min(LANE, MOST_SPACE / pairs.length);
  const curves: Curve[] = [];
  for (const side of [-1, 1]) {
    // The value nearest to a side takes the innermost lane, so that lanes do not cross.
    const onSide = pairs
      .filter((pair) => (lean(pair) < 0 ? -1 : 1) === side)
      .sort((a, b) => side * (lean(b) - lean(a)));
    onSide.forEach((pair, order) => {
      const [next, input] = pair;
      const out = CLEARANCE + order * lane;
      const x = middle(body) + side * (body.width / 2 + out);
      const [top, bottom] = [body.y - out - 2, body.y + body.height + out - 4];
      // The middle of each end belongs to the edge from or to the outside.
      const [fromX, toX] = [next, input].map((end) => middle(end) + (side * end.width) / 4) as [
        number,
        number,
      ];
      const corners = [
        { x: fromX, y: next.y + next.height },
        { x: fromX, y: bottom },
        { x, y: bottom },
        { x, y: top },
        { x: toX, y: top },
        { x: toX, y: input.y },
      ];
      curves[pairs.indexOf(pair)] = rounded(corners, 7);
    });
  }
  return curves;
}
