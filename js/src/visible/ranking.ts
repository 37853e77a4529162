// Computes a metric for each layer and each op, for the table beside the picture.

import type { Colouring } from "../protocol/graph.ts";
import type { Sum } from "./metric-sums.ts";
import { combined, sumOfOp, sumsOf } from "./metric-sums.ts";
import type { Box } from "./tree.ts";
import { nameOf } from "./tree.ts";

export interface Ranked {
  name: string;
  detail: string;
  /** The box to go to. */
  id: string;
  sum: Sum;
}

const counts = ({ sum }: Ranked) => sum.known !== 0 || sum.unknown > 0;

/** Where no Keras layers were found, as in a SavedModel, name scopes stand for them. */
function isLayer(box: Box, outer: Box | undefined): boolean {
  const { item, layer, tree, home } = box;
  if (item.role === "loss" || item.role === "optimizer" || item.role === "metrics") return true;
  if (tree.graph.layers.length) return Boolean(layer && !(outer && /Cell$/.test(layer.className)));
  const isNamed = item.kind === "op" ? !item.assigned : item.kind === "scope" && !item.role;
  return isNamed && Boolean(item.title) && (!outer || outer.home === home || !isInLoop(box));
}

const isInLoop = (box: Box) => box.ancestors.some(({ item }) => item.kind === "loop");
const titleOf = (box: Box) => box.item.title || nameOf(box);

/** The innermost layer around each box. */
function layersAround(root: Box): Map<Box, Box | undefined> {
  const found = new Map<Box, Box | undefined>([[root, undefined]]);
  for (const [box, outer] of found)
    for (const each of box.members) found.set(each, isLayer(each, outer) ? each : outer);
  return found;
}

/** Finds the layer around all others in a training step. It has no gradient box to add. */
function wholeModel(around: Map<Box, Box | undefined>): Box | undefined {
  const layers = [...around].filter(([box, layer]) => box === layer && box.item.layer);
  const forward = layers.map(([box]) => box).filter((box) => !isGradient(box));
  const outermost = forward.filter((box) => box.parent && !around.get(box.parent));
  return outermost.length === 1 && forward.length > 1 && forward.length < layers.length
    ? outermost[0]
    : undefined;
}

const isGradient = (box: Box) => box.ancestors.some(({ item }) => item.role === "gradients");

/** Returns a row for each layer, which includes its sublayers and its gradient. */
export function byLayer(colouring: Colouring, root: Box): Ranked[] {
  const { whole } = sumsOf(colouring, root);
  const around = layersAround(root);
  const model = wholeModel(around);
  const rows = new Map<string | number, Ranked>();
  for (const [box, layer] of around) {
    const sum = whole.get(box);
    if (!sum || box !== layer || box === model) continue;
    const outer = layer.parent ? around.get(layer.parent) : undefined;
    // A loop's body can open the scope of the layer that holds the loop once more.
    if (layer.item.layer && layer.item.layer === outer?.item.layer) continue;
    const isPart = outer?.parent && around.get(outer.parent);
    const name = isPart ? `${titleOf(outer)} › ${titleOf(layer)}` : titleOf(layer);
    const key = layer.item.layer || (root.tree.graph.layers.length ? layer.id : name);
    const row = rows.get(key);
    if (row) row.sum = combined(colouring, row.sum, sum) ?? sum;
    else rows.set(key, { name, detail: layer.layer?.className ?? "", id: layer.id, sum });
  }
  return [...rows.values()].filter((row) => colouring.metric.combine === "max" || counts(row));
}

export function byOp(colouring: Colouring, root: Box): Ranked[] {
  const around = layersAround(root);
  const rows = [...sumsOf(colouring, root).owners].map(([id, box]): Ranked => {
    const layer = around.get(box);
    const name = (id === box.id && box.row?.op?.type) || id.replace(/^.*(\/| > )/, "");
    // With no layer around it, its own name tells an op from the others of its type.
    const detail = layer ? titleOf(layer) : id.replace(/^.* > /, "");
    return { name, detail, id, sum: sumOfOp(colouring, id) as Sum };
  });
  return rows.filter((row) => colouring.metric.combine === "max" || counts(row));
}
