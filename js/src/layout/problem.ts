// Describes one box's children as a layout problem, and chooses the edges to leave out of it.

import type { Curve, Point, Size } from "./geometry.ts";

export const RANK_GAP = 22;
export const NODE_GAP = 16;

export interface ProblemNode extends Size {
  /** Nodes of one rank sit side by side. */
  rank?: "source" | "sink" | "same";
}

export interface ProblemEdge {
  tail: number;
  head: number;
  /** Where it meets an open box, measured from that box's left side. */
  tailX?: number;
  headX?: number;
  /** It is drawn only on request, so it must not shape the layout. */
  isAside?: boolean;
}

export interface Problem {
  nodes: ProblemNode[];
  edges: ProblemEdge[];
}

export interface Solution {
  /** Top left corners. */
  nodes: Point[];
  edges: (Curve | undefined)[];
}

const MOST_EDGES_AT_A_NODE = 16;
// dot's time grows steeply with the number of ranks that edges pass through.
const MOST_RANKS_CROSSED = 1500;

/** Each node's row, by the longest path to it. Edges that close a cycle are ignored. */
export function ranksOf({ nodes, edges }: Problem): number[] {
  const next = nodes.map((): number[] => []);
  const waiting = nodes.map(() => 0);
  for (const { tail, head } of edges) {
    next[tail]?.push(head);
    waiting[head] = (waiting[head] ?? 0) + 1;
  }
  const ranks = nodes.map(() => 0);
  const isDone = nodes.map(() => false);
  const ready = nodes.flatMap((_, index) => (waiting[index] ? [] : [index]));
  for (let unfinished = 0; unfinished < nodes.length; ) {
    const node = ready.pop() ?? unfinished++;
    if (isDone[node]) continue;
    isDone[node] = true;
    for (const head of next[node] ?? []) {
      if (isDone[head]) continue;
      ranks[head] = Math.max(ranks[head] ?? 0, (ranks[node] ?? 0) + 1);
      waiting[head] = (waiting[head] ?? 0) - 1;
      if (!waiting[head]) ready.push(head);
    }
  }
  return ranks;
}

/** The edges that would stall the layout: long ones at a hub, then the longest of the rest. */
export function edgesToSetAside(problem: Problem): Set<ProblemEdge> {
  const { nodes, edges } = problem;
  const ranks = ranksOf(problem);
  const hasProducer = new Set(edges.map((edge) => edge.head));
  const degrees = nodes.map(() => ({ in: 0, out: 0 }));
  const nearest = nodes.map(() => Infinity);
  for (const { tail, head } of edges) {
    (degrees[tail] as { out: number }).out++;
    (degrees[head] as { in: number }).in++;
    nearest[tail] = Math.min(nearest[tail] ?? 0, ranks[head] ?? 0);
  }
  // dot puts a node without producers just above its first consumer.
  const rank = (node: number) =>
    hasProducer.has(node) || nodes[node]?.rank ? (ranks[node] ?? 0) : (nearest[node] ?? 1) - 1;
  const crossed = ({ tail, head }: ProblemEdge) => Math.abs(rank(head) - rank(tail)) - 1;
  const isAtHub = ({ tail, head }: ProblemEdge) =>
    Math.max(degrees[tail]?.out ?? 0, degrees[head]?.in ?? 0) > MOST_EDGES_AT_A_NODE;
  const aside = new Set(
    edges.filter((edge) => edge.isAside || (isAtHub(edge) && crossed(edge) > 1)),
  );
  let total = 0;
  for (const edge of edges.toSorted((a, b) => crossed(a) - crossed(b))) {
    if (!aside.has(edge)) total += crossed(edge);
    if (total > MOST_RANKS_CROSSED) aside.add(edge);
  }
  return aside;
}

/** Plain rows, for when dot fails or takes too long. */
export function solveInRows(problem: Problem): Solution {
  const ranks = ranksOf(problem);
  const bottom = ranks.reduce((a, b) => Math.max(a, b), 0) + 2;
  const rows: number[][] = [];
  problem.nodes.forEach(({ rank }, index) => {
    const row = rank === "source" ? 0 : rank === "sink" ? bottom : (ranks[index] ?? 0) + 1;
    rows[row] ??= [];
    rows[row].push(index);
  });
  const nodes: Point[] = [];
  let y = 0;
  for (const row of rows.filter(Boolean)) {
    const sizes = row.map((index) => problem.nodes[index] as Size);
    let x = -sizes.reduce((sum, size) => sum + size.width + NODE_GAP, 0) / 2;
    row.forEach((index, position) => {
      nodes[index] = { x, y };
      x += (sizes[position]?.width ?? 0) + NODE_GAP;
    });
    y += sizes.reduce((most, size) => Math.max(most, size.height), 0) + 2 * RANK_GAP;
  }
  return { nodes, edges: problem.edges.map(() => undefined) };
}
