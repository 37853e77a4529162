// Adds up a number that each op has, such as its time, over the boxes that hold the ops.

import type { Colouring, Graph } from "../protocol/graph.ts";
import type { CachedResults, MetricInfo, MetricTable, Shown } from "../protocol/schema.ts";
import { PATH_SEPARATOR } from "../protocol/schema.ts";
import { ownOps } from "./ops.ts";
import type { Box } from "./tree.ts";

/** Stands for NaN or Inf, which JSON cannot hold. */
export const NOT_FINITE = -1;

export interface Sum {
  known: number;
  /** How many ops would add an amount that is not known. */
  unknown: number;
}

/** Returns the latest table that a run gave for this metric. */
export const measuredTable = (cached: CachedResults | undefined, { name }: MetricInfo) =>
  cached?.amounts?.findLast(({ columns }) => columns[name]);

/**
 * Returns the values of the metric that `view` has chosen: from a run if there was one, and else
 * from shapes. Undefined means that the graph is coloured by kind.
 */
export async function colouringOf(
  graph: Graph,
  { key, view }: Pick<Shown, "key" | "view">,
  metrics: MetricInfo[],
  costs: () => Promise<string>,
): Promise<Colouring | undefined> {
  const metric = metrics.find(({ name }) => name === view?.colouring);
  if (!metric || graph.compared) return undefined;
  const measured = measuredTable(view?.cached?.[key], metric);
  if (!measured && metric.needsRun) return undefined;
  const table: MetricTable = measured ?? JSON.parse(await costs());
  const column = table.columns[metric.name] ?? {};
  const { paths = table.paths, amounts = [], note = "", rest = 0, fates = {} } = column;
  const colouring: Colouring = {
    metric,
    note,
    byPath: new Map(paths.map((path, index) => [path, amounts[index] ?? null])),
    fates: new Map(Object.entries(fates)),
    total: rest,
    unknown: 0,
    least: column.span?.[0] ?? Infinity,
    most: column.span?.[1] ?? 0,
  };
  for (const amount of amounts) {
    if (amount === null) colouring.unknown++;
    if (amount === null || amount <= 0) continue;
    colouring.total += amount;
    colouring.least = Math.min(colouring.least, amount);
    if (!column.span) colouring.most = Math.max(colouring.most, amount);
  }
  return colouring;
}

/** Combines two values by the metric's rule. A NaN or an Inf in either wins. */
export function combined({ metric }: Colouring, a: Sum | undefined, b: Sum | undefined) {
  if (!a || !b) return a ?? b;
  const known = metric.combine === "sum" ? a.known + b.known : Math.max(a.known, b.known);
  const isBad = a.known === NOT_FINITE || b.known === NOT_FINITE;
  return { known: isBad ? NOT_FINITE : known, unknown: a.unknown + b.unknown };
}

export function sumOfOp(colouring: Colouring, path: string): Sum | undefined {
  const amount = colouring.byPath.get(path);
  if (amount === undefined && colouring.metric.combine === "max") return undefined;
  return { known: amount ?? 0, unknown: Number(amount === null) };
}

interface Sums {
  own: Map<Box, Sum>;
  whole: Map<Box, Sum>;
  /** The box that stands for each op that has an amount. */
  owners: Map<string, Box>;
}

const cache = new WeakMap<Colouring, Map<Box, Sums>>();

export function sumsOf(colouring: Colouring, root: Box): Sums {
  const known = cache.get(colouring) ?? new Map<Box, Sums>();
  cache.set(colouring, known);
  if (!known.has(root)) known.set(root, addUp(colouring, root));
  return known.get(root) as Sums;
}

function addUp(colouring: Colouring, root: Box): Sums {
  const sums: Sums = { own: new Map(), whole: new Map(), owners: new Map() };
  const add = (to: Map<Box, Sum>, box: Box, sum: Sum | undefined) => {
    const both = combined(colouring, to.get(box), sum);
    if (both) to.set(box, both);
  };
  const boxes = [root];
  const callers = new Map<string, Box>();
  for (const box of boxes) {
    for (const member of box.members) boxes.push(member);
    if (box.innerSubgraph !== undefined) callers.set(box.id, box);
    for (const path of ownOps(box)) {
      if (colouring.byPath.has(path)) sums.owners.set(path, box);
      // For a maximum, skip the helper ops folded into this one: they describe other tensors.
      if (colouring.metric.combine === "sum" || path === box.id)
        add(sums.own, box, sumOfOp(colouring, path));
    }
  }
  // An op that no box stands for, such as one in a loop's condition, counts for the op around it.
  for (const path of colouring.metric.combine === "max" ? [] : colouring.byPath.keys()) {
    if (sums.owners.has(path)) continue;
    const parts = path.split(PATH_SEPARATOR);
    while (parts.length && !callers.has(parts.join(PATH_SEPARATOR))) parts.pop();
    const box = callers.get(parts.join(PATH_SEPARATOR)) ?? root;
    sums.owners.set(path, box);
    add(sums.own, box, sumOfOp(colouring, path));
  }
  for (const box of boxes.reverse()) {
    add(sums.whole, box, sums.own.get(box));
    if (box.parent) add(sums.whole, box.parent, sums.whole.get(box));
  }
  return sums;
}

/** Returns a box's value. Undefined if no metric is chosen, or it has no value for the box. */
export function sumOf(box: Box): Sum | undefined {
  const { colouring } = box.tree.graph;
  const sum = colouring && sumsOf(colouring, box.tree.root).whole.get(box);
  const isEnd = box.item.kind === "input" || box.item.kind === "output";
  if (!sum || !isEnd || colouring.metric.combine === "max") return sum;
  // An input or output box holds only folded helper ops, so a tiny amount is not shown.
  return sum.unknown || sum.known > colouring.total / 1000 ? sum : undefined;
}
