// Lays out the children of one open box, given their sizes and ports.

import { at } from "../protocol/graph.ts";
import type { Box } from "../visible/tree.ts";
import type { Curve, Point, Rect, Size } from "./geometry.ts";
import { boundsOf, last, moved, sample, sCurve } from "./geometry.ts";
import type { Label } from "./labels.ts";
import { placeLabels } from "./labels.ts";
import { loopBack } from "./lanes.ts";
import type { Problem, ProblemEdge, ProblemNode } from "./problem.ts";
import { edgesToSetAside } from "./problem.ts";
import type { End, Leg } from "./routes.ts";
import type { Solve } from "./solver.ts";
import type { Line, Measure } from "./text.ts";
import { HEADER_HEIGHT, ICON_WIDTH, PADDING, widthOf } from "./text.ts";

export interface DrawnLeg {
  leg: Leg;
  curve: Curve;
  /** If true, it is not laid out: only its two ends are drawn, until one of them is selected. */
  isAside: boolean;
}

export interface Block extends Size {
  box: Box;
  lines: Line[];
  titleX: number;
  /** Each port's distance from the left side. */
  ports: Map<string, number>;
  /** Absent in a closed box. Coordinates start at the box's top left corner. */
  inside?: { children: { block: Block; at: Point }[]; legs: DrawnLeg[]; labels: Label[] };
}

export interface Tools {
  solve: Solve;
  measure: Measure;
}

const MARGIN = 12;
// A title or the contents move aside by at most this much so that no edge passes under the title.
const MOST_SHIFT = 90;

export async function openBlock(
  box: Box,
  lines: Line[],
  children: Block[],
  legs: Leg[],
  { solve, measure }: Tools,
): Promise<Block> {
  const isOp = box.hasEnds;
  const numbers = new Map(children.map((child, index) => [child.box, index]));
  const nodes = children.map((child) => problemNode(child, isOp));
  const borderNodes = new Map<string, number>();

  function endOf({ child, port = "" }: End, rank: "source" | "sink"): [number, number | undefined] {
    if (child) {
      const number = numbers.get(child) as number;
      return [number, at(children, number).ports.get(port)];
    }
    if (!borderNodes.has(port))
      borderNodes.set(port, nodes.push({ width: 2, height: 2, rank }) - 1);
    return [borderNodes.get(port) as number, undefined];
  }

  const isBack = (leg: Leg) => leg.edges[0]?.kind === "back";
  // An op's inputs and outputs sit at its top and bottom, straight under or over its ports.
  const isStraight = (leg: Leg) => isOp && !(leg.tail.child && leg.head.child);
  const routed = legs.filter((leg) => !isBack(leg) && !isStraight(leg));
  const edges = routed.map((leg): ProblemEdge => {
    const [tail, tailX] = endOf(leg.tail, "source");
    const [head, headX] = endOf(leg.head, "sink");
    return { tail, head, tailX, headX, isAside: leg.edges[0]?.kind === "saved" };
  });
  const { rects, curves, aside } = await place({ nodes, edges }, solve);
  const rectOf = (end: End) => at(rects, numbers.get(end.child as Box) as number);

  const drawn = routed.map((leg, index): DrawnLeg => {
    return { leg, curve: at(curves, index), isAside: aside.has(at(edges, index)) };
  });
  const inLayout = drawn.filter((each) => !each.isAside);
  const labels = placeLabels(inLayout, rects.slice(0, children.length), measure);
  const body = boundsOf([
    ...rects,
    ...labels,
    ...inLayout.flatMap((each) => sample(each.curve, 20)),
  ]);
  const back = legs.filter(isBack);
  const lanes = loopBack(
    back.map((leg) => [rectOf(leg.tail), rectOf(leg.head)]),
    body,
  );
  drawn.push(...back.map((leg, index) => ({ leg, curve: at(lanes, index), isAside: false })));

  const ports = new Map<string, number>();
  for (const [port, number] of borderNodes) ports.set(port, at(rects, number).x + 1);
  for (const leg of legs.filter(isStraight)) {
    const [own, border] = leg.head.child ? [leg.head, leg.tail] : [leg.tail, leg.head];
    const rect = rectOf(own);
    const x = rect.x + rect.width / 2;
    const point = { x, y: leg.head.child ? rect.y : rect.y + rect.height };
    ports.set(border.port as string, x);
    drawn.push({ leg, curve: [point], isAside: false });
  }

  const hasPort = (side: string) =>
    !isOp && [...ports.keys()].some((port) => port.startsWith(side));
  const title = box.parent ? widthOf(at(lines, 0), measure) * 1.03 + ICON_WIDTH + PADDING : 0;
  const content = boundsOf([body, ...lanes.flat()]);
  const entries = [...ports]
    .filter(([port]) => port.startsWith("in"))
    .map(([, x]) => x - content.x);
  // The row of ports already keeps its distance from the first and the last children.
  const top = box.parent ? (hasPort("in") ? HEADER_HEIGHT - 14 : HEADER_HEIGHT + 4) : 0;
  const { left, titleX, width } = horizontalFrame(content.width, title, entries);
  const height = Math.ceil(top + content.height + (hasPort("out") ? -6 : MARGIN - 4));
  const offset = { x: left - content.x, y: top - content.y };

  return {
    box,
    lines,
    titleX,
    width,
    height,
    ports: new Map([...ports].map(([port, x]) => [port, x + offset.x])),
    inside: {
      children: children.map((block, index) => ({ block, at: moved(at(rects, index), offset) })),
      legs: drawn.map((each) => toBorders(each, offset, height)),
      labels: labels.map((label) => moved(label, offset)),
    },
  };
}

function problemNode({ box: { item }, width, height }: Block, isInOp: boolean): ProblemNode {
  const ranks = {
    input: "source",
    output: "sink",
    section: item.small ? undefined : "same",
  } as const;
  const rank = isInOp ? ranks[item.kind as keyof typeof ranks] : undefined;
  return { width, height, rank };
}

async function place(problem: Problem, solve: Solve) {
  const aside = edgesToSetAside(problem);
  const kept = problem.edges.filter((edge) => !aside.has(edge));
  const solution = await solve({ nodes: problem.nodes, edges: kept });
  const rects = problem.nodes.map(
    ({ width, height }, index): Rect => ({ ...at(solution.nodes, index), width, height }),
  );
  const solved = new Map(kept.map((edge, index) => [edge, solution.edges[index]]));
  const curves = problem.edges.map((edge): Curve => {
    const [tail, head] = [at(rects, edge.tail), at(rects, edge.head)];
    // An edge that was set aside keeps clear of the middle, where the others meet the box.
    const offset = aside.has(edge) ? 0.3 : 0;
    const from = {
      x: tail.x + (edge.tailX ?? tail.width * (0.5 + offset)),
      y: tail.y + tail.height,
    };
    const to = { x: head.x + (edge.headX ?? head.width * (0.5 - offset)), y: head.y };
    const curve = solved.get(edge);
    if (!curve) return sCurve(from, to);
    // dot meets a port only to within a point or two.
    const start = edge.tailX !== undefined || tail.width === 2 ? from : at(curve, 0);
    const end = edge.headX !== undefined || head.width === 2 ? to : last(curve);
    const isShortHop = curve.length === 4 && end === to && to.y > from.y && to.y - from.y < 45;
    return isShortHop && start.y >= from.y - 1
      ? sCurve(start, end)
      : [start, ...curve.slice(1, -1), end];
  });
  return { rects, curves, aside };
}

/** Places the title where no edge enters, by moving it or the contents to the right. */
function horizontalFrame(content: number, title: number, entries: number[]) {
  const least = title + ICON_WIDTH + PADDING;
  let left = Math.max(MARGIN, (least - content) / 2);
  const xs = entries.map((x) => x + left).sort((a, b) => a - b);
  const isFree = (start: number) => !xs.some((x) => x > start && x < start + title + 4);
  const titleX = [0, ...xs].find((x) => x < MOST_SHIFT && x + least < left + content && isFree(x));
  const shift = title + 4 - (xs[0] ?? Infinity);
  if (titleX === undefined && shift > 0 && shift <= MOST_SHIFT) left += shift;
  return { left, titleX: titleX ?? 0, width: Math.ceil(Math.max(least, left + content + MARGIN)) };
}

/** Moves a leg into the box's coordinates, and continues it straight to the border where it leaves. */
function toBorders(drawn: DrawnLeg, offset: Point, height: number): DrawnLeg {
  let curve = drawn.curve.map((point) => moved(point, offset));
  if (!drawn.leg.tail.child) {
    const start = at(curve, 0);
    curve = [...sCurve({ x: start.x, y: 0 }, start), ...curve.slice(1)];
  }
  if (!drawn.leg.head.child) {
    const end = last(curve);
    const border = { x: end.x, y: height };
    curve =
      end.y < height
        ? [...curve, ...sCurve(end, border).slice(1)]
        : [...curve.slice(0, -1), border];
  }
  return { ...drawn, curve };
}
