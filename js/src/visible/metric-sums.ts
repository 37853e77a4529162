// Adds up a number that each op has, such as its time, over the boxes that hold the ops.

import type { Graph, Measure } from "../protocol/graph.ts";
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
export const measuredTable = (kept: CachedResults | undefined, { name }: MetricInfo) =>
  kept?.amounts?.findLast(({ columns }) => columns[name]);

/**
 * Returns the values of the metric that `view` has chosen: from a run if there was one, and else
 * from shapes. Undefined means that the graph is coloured by kind.
 */
export async function measureOf(
  graph: Graph,
  { key, view }: Pick<Shown, "key" | "view">,
  metrics: MetricInfo[],
  costs: () => Promise<string>,
): Promise<Measure | undefined> {
  const metric = metrics.find(({ name }) => name === view?.colouring);
  if (!metric || graph.compared) return undefined;
  const measured = measuredTable(view?.kept?.[key], metric);
  if (!measured && metric.needsRun) return undefined;
  const table: MetricTable = measured ?? JSON.parse(await costs());
  const column = table.columns[metric.name] ?? {};
  const { paths = table.paths, amounts = [], note = "", rest = 0, fates = {} } = column;
  const measure: Measure = {
    metric,
    note,
    byPath: new Map(paths.map((path, index) => [path, amounts[index] ?? null])),
    fates: new Map(Object.entries(fates)),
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

/** Combines two values by the metric's rule. A NaN or an Inf in either wins. */
export function joined({ metric }: Measure, a: Sum | undefined, b: Sum | undefined) {
  if (!a || !b) return a ?? b;
  const known = metric.combine === "sum" ? a.known + b.known : Math.max(a.known, b.known);
  const isBad = a.known === NOT_FINITE || b.known === NOT_FINITE;
  return { known: isBad ? NOT_FINITE : known, unknown: a.unknown + b.unknown };
}

export function sumOfOp(measure: Measure, path: string): Sum | undefined {
  const amount = measure.byPath.get(path);
  if (amount === undefined && measure.metric.combine === "max") return undefined;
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
      if (measure.metric.combine === "sum" || path === box.id)
        add(sums.own, box, sumOfOp(measure, path));
    }
  }
  // An op that no box stands for, such as one in a loop's condition, counts for the op around it.
  for (const path of measure.metric.combine === "max" ? [] : measure.byPath.keys()) {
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
  if (!sum || !isEnd || measure.metric.combine === "max") return sum;
  // A pill is a value, and has only the plumbing that is folded into it.
  return sum.unknown || sum.known > measure.total / 1000 ? sum : undefined;
}
