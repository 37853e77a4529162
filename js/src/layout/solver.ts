// Solves layout problems, each once: a box whose contents did not change costs no call to dot.

import { fromDot, toDot } from "./dot.ts";
import type { Point } from "./geometry.ts";
import { boundsOf, distance, sample } from "./geometry.ts";
import type { Problem, Solution } from "./problem.ts";
import { solveInRows } from "./problem.ts";

export type RunDot = (source: string) => Promise<string>;
export type Solve = (problem: Problem) => Promise<Solution>;

const MOST_CACHED = 2000;
const VARIANTS = 12;
const MOST_EDGES_TO_VARY = 50;
const COST_OF_CROSSING = 250;

/** Thrown when the user cancels a wait. */
export class Cancelled extends Error {}

export function cachedSolver(runDot: RunDot): Solve {
  const solved = new Map<string, Promise<Solution>>();
  return (problem) => {
    const source = toDot(problem);
    let solution = solved.get(source);
    if (!solution) {
      if (solved.size >= MOST_CACHED) solved.clear();
      solution = bestLayout(problem, runDot).catch((error) => {
        if (!(error instanceof Cancelled)) return solveInRows(problem);
        solved.delete(source);
        throw error;
      });
      solved.set(source, solution);
    }
    return solution;
  };
}

/** dot gives the ports of an open box little weight, so try small problems in several orders. */
async function bestLayout(problem: Problem, runDot: RunDot): Promise<Solution> {
  const solve = async (variant: number) => fromDot(problem, await runDot(toDot(problem, variant)));
  let best = await solve(0);
  const { edges } = problem;
  const ports = edges.filter((edge) => edge.headX !== undefined || edge.tailX !== undefined);
  if (ports.length < 3 || edges.length > MOST_EDGES_TO_VARY) return best;
  let least = layoutPenalty(problem, best);
  for (let variant = 1; variant < VARIANTS && least.crossings; variant++) {
    const other = await solve(variant).catch((error) => {
      if (error instanceof Cancelled) throw error;
      return best;
    });
    const penalty = layoutPenalty(problem, other);
    if (penalty.cost < least.cost - 1) [best, least] = [other, penalty];
  }
  return best;
}

function layoutPenalty(problem: Problem, { nodes, edges }: Solution) {
  const lines = edges.map((curve) => {
    const points = curve ? sample(curve, 25) : [];
    return points.slice(1).map((end, index) => [points[index], end] as [Point, Point]);
  });
  let cost = boundsOf(nodes.map((corner, i) => ({ ...problem.nodes[i], ...corner }))).width;
  let crossings = 0;
  lines.forEach((line, index) => {
    for (const [start, end] of line) cost += distance(start, end);
    for (const other of lines.slice(0, index)) {
      if (line.some((a) => other.some((b) => cross(a, b)))) crossings++;
    }
  });
  return { crossings, cost: cost + crossings * COST_OF_CROSSING };
}

function cross([a, b]: [Point, Point], [c, d]: [Point, Point]): boolean {
  const side = (p: Point, q: Point, r: Point) =>
    Math.sign((q.x - p.x) * (r.y - p.y) - (q.y - p.y) * (r.x - p.x));
  return side(a, b, c) * side(a, b, d) < 0 && side(c, d, a) * side(c, d, b) < 0;
}
