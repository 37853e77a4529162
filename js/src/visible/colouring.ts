// Adds up a number that each op has, such as its time, over the boxes that hold the ops.

import type { Graph, Measure } from "../protocol/graph.ts";
import type { Amounts, Colouring, Kept, Shown } from "../protocol/schema.ts";
import { PATH_SEPARATOR } from "../protocol/schema.ts";
import { ownOps } from "./ops.ts";
import type { Box } from "./tree.ts";

/** In place of a gradient's size. */
export const NOT_FINITE = -1;

export interface Sum {
  known: number;
  /** How many ops would add an amount that is not known. */
  unknown: number;
}

export const needsRun = (colouring: Colouring) => colouring === "time" || colouring === "gradient";

export const isMeasured = (kept: Kept | undefined, colouring: Colouring) =>
  Boolean(kept?.amounts?.some(({ columns }) => columns[colouring]));

/** What a run has measured goes before what shapes tell. Undefined where a run is lacking. */
export async function measureOf(
  colouring: Colouring,
  kept: Kept | undefined,
  costs: () => Promise<string>,
): Promise<Measure | undefined> {
  const measured = kept?.amounts?.findLast(({ columns }) => columns[colouring]);
  if (colouring === "kind" || (!measured && needsRun(colouring))) return undefined;
  const { paths, columns, fates = {} }: Amounts = measured ?? JSON.parse(await costs());
  const { amounts = [], note = "", rest = 0 } = columns[colouring] ?? {};
  const measure: Measure = {
    colouring,
    note,
    byPath: new Map(paths.map((path, index) => [path, amounts[index] ?? null])),
    fates: new Map(colouring === "time" ? Object.entries(fates) : []),
    total: rest,
    unknown: 0,
    least: Infinity,
    most: 0,
  };
  for (const amount of amounts) {
    if (amount === null) measure.unknown++;
    if (amount === null || amount <= 0) continue;
    measure.total += amount;
    measure.least = Math.min(measure.least, amount);
    measure.most = Math.max(measure.most, amount);
  }
  return measure;
}

/** The graph must have its bodies before it is laid out, or the sums would lack them. */
export async function colourAsKept(
  graph: Graph,
  { key, view }: Shown,
  fetch: (part: "costs") => Promise<string>,
): Promise<void> {
  const colouring = (!graph.compared && view?.colouring) || "kind";
  graph.measure = await measureOf(colouring, view?.kept?.[key], () => fetch("costs"));
}

/** Gradients' sizes do not add up, so the largest stands for them. */
export function joined({ colouring }: Measure, a: Sum | undefined, b: Sum | undefined) {
  if (!a || !b) return a ?? b;
  if (colouring !== "gradient") return { known: a.known + b.known, unknown: a.unknown + b.unknown };
  return b.known === NOT_FINITE || (b.known > a.known && a.known !== NOT_FINITE) ? b : a;
}

export function sumOfOp(measure: Measure, path: string): Sum | undefined {
  const amount = measure.byPath.get(path);
  if (amount === undefined && measure.colouring === "gradient") return undefined;
  return { known: amount ?? 0, unknown: Number(amount === null) };
}

interface Sums {
  own: Map<Box, Sum>;
  whole: Map<Box, Sum>;
  /** The box that stands for each op that has an amount. */
  owners: Map<string, Box>;
}

const cache = new WeakMap<Measure, Map<Box, Sums>>();

export function sumsOf(measure: Measure, root: Box): Sums {
  const known = cache.get(measure) ?? new Map<Box, Sums>();
  cache.set(measure, known);
  if (!known.has(root)) known.set(root, addUp(measure, root));
  return known.get(root) as Sums;
}

function addUp(measure: Measure, root: Box): Sums {
  const sums: Sums = { own: new Map(), whole: new Map(), owners: new Map() };
  const add = (to: Map<Box, Sum>, box: Box, sum: Sum | undefined) => {
    const both = joined(measure, to.get(box), sum);
    if (both) to.set(box, both);
  };
  const boxes = [root];
  const callers = new Map<string, Box>();
  for (const box of boxes) {
    for (const member of box.members) boxes.push(member);
    if (box.innerLevel !== undefined) callers.set(box.id, box);
    for (const path of ownOps(box)) {
      if (measure.byPath.has(path)) sums.owners.set(path, box);
      // The plumbing that is folded into an op has gradients of other things.
      if (measure.colouring !== "gradient" || path === box.id)
        add(sums.own, box, sumOfOp(measure, path));
    }
  }
  // An op that no box stands for, such as one in a loop's condition, counts for the op around it.
  for (const path of measure.colouring === "gradient" ? [] : measure.byPath.keys()) {
    if (sums.owners.has(path)) continue;
    const parts = path.split(PATH_SEPARATOR);
    while (parts.length && !callers.has(parts.join(PATH_SEPARATOR))) parts.pop();
    const box = callers.get(parts.join(PATH_SEPARATOR)) ?? root;
    sums.owners.set(path, box);
    add(sums.own, box, sumOfOp(measure, path));
  }
  for (const box of boxes.reverse()) {
    add(sums.whole, box, sums.own.get(box));
    if (box.parent) add(sums.whole, box.parent, sums.whole.get(box));
  }
  return sums;
}

/** Undefined without a measure, and for a box that it says nothing of. */
export function sumOf(box: Box): Sum | undefined {
  const { measure } = box.tree.graph;
  const sum = measure && sumsOf(measure, box.tree.root).whole.get(box);
  const isEnd = box.item.kind === "input" || box.item.kind === "output";
  if (!sum || !isEnd || measure.colouring === "gradient") return sum;
  // A pill is a value, and has only the plumbing that is folded into it.
  return sum.unknown || sum.known > measure.total / 1000 ? sum : undefined;
}
