// Writes and reads Graphviz's dot language, with generated ids only and never the user's names.

import { at } from "../protocol/graph.ts";
import type { Point } from "./geometry.ts";
import { boundsOf } from "./geometry.ts";
import type { Problem, ProblemNode, Solution } from "./problem.ts";
import { NODE_GAP, RANK_GAP } from "./problem.ts";

const inches = (points: number) => (points / 72).toFixed(4);
const cellOf = (x: number) => Math.floor(x / 2);

/** dot has no ports at given coordinates, but it has them on the cells of a table. */
function table(node: ProblemNode, ports: Set<number>): string {
  const cell = (width: number, port = "") =>
    width > 0 ? `<td ${port} fixedsize="true" width="${width}" height="${node.height}"></td>` : "";
  let left = 0;
  let cells = "";
  for (const port of [...ports].sort((a, b) => a - b)) {
    cells += cell(2 * port - left) + cell(2, `port="p${port}"`);
    left = 2 * port + 2;
  }
  cells += cell(node.width - left);
  return `<<table border="0" cellspacing="0" cellpadding="0"><tr>${cells}</tr></table>>`;
}

/** Reorders the lines, which is the only way to vary dot's result. Variant 0 keeps the order. */
function shuffled(lines: string[], variant: number): string[] {
  if (!variant) return lines;
  const rank = (index: number) => (Math.sin((index + 1) * 12.9898 * variant) * 43758.5453) % 1;
  return [...lines.entries()].sort(([a], [b]) => rank(a) - rank(b)).map(([, line]) => line);
}

export function toDot({ nodes, edges }: Problem, variant = 0): string {
  const ports = nodes.map(() => new Set<number>());
  const end = (node: number, x: number | undefined, side: string) => {
    if (x === undefined) return `n${node}`;
    at(ports, node).add(cellOf(x));
    return `n${node}:p${cellOf(x)}:${side}`;
  };
  const edgeLines = edges.map(
    (edge, index) =>
      `${end(edge.tail, edge.tailX, "s")} -> ${end(edge.head, edge.headX, "n")} [id=${index}]`,
  );
  const nodeLines = nodes.map((node, index) =>
    at(ports, index).size
      ? `n${index} [width=0 height=0 margin=0 fixedsize=false label=${table(node, at(ports, index))}]`
      : `n${index} [width=${inches(node.width)} height=${inches(node.height)}]`,
  );
  const rankLines = (["source", "sink", "same"] as const).map((rank) => {
    const names = nodes.flatMap((node, index) => (node.rank === rank ? [`n${index}`] : []));
    // Invisible edges keep branches in their order.
    const row = rank === "same" ? names.join(" -> ") : names.join(" ");
    return names.length ? `{ rank=${rank} edge [style=invis] ${row} }` : "";
  });
  const effort = nodes.length > 400 ? "nslimit=2 mclimit=0.3" : "";
  return `digraph {
graph [ranksep=${inches(RANK_GAP)} nodesep=${inches(NODE_GAP)} ${effort}]
node [shape=box fixedsize=true label=""]
edge [dir=none]
${[...shuffled(nodeLines, variant), ...rankLines, ...shuffled(edgeLines, variant)].join("\n")}
}`;
}

const NODE = /<title>n(\d+)<\/title>\s*<polygon [^>]*points="([^"]*)"/g;
const EDGE = /<g id="(\d+)" class="edge">\s*<title>[^<]*<\/title>\s*<path [^>]* d="M([^"]*)"/g;

/** Reads the points of each node's outline, or of each edge's curve, by its number. */
function pointsIn(svg: string, shape: RegExp): Point[][] {
  const found: Point[][] = [];
  for (const [, number, points = ""] of svg.matchAll(shape)) {
    found[Number(number)] = points.split(/[C ]/).map((point) => {
      const [x, y] = point.split(",");
      return { x: Number(x), y: Number(y) };
    });
  }
  return found;
}

export function fromDot(problem: Problem, svg: string): Solution {
  const [nodes, edges] = [pointsIn(svg, NODE), pointsIn(svg, EDGE)];
  return {
    nodes: problem.nodes.map(({ width, height }, index) => {
      const corners = nodes[index];
      if (!corners) throw new Error("dot left a node out.");
      const drawn = boundsOf(corners);
      return { x: drawn.x + (drawn.width - width) / 2, y: drawn.y + (drawn.height - height) / 2 };
    }),
    edges: problem.edges.map((_, index) => edges[index]),
  };
}
