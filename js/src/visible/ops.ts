// Finds the ops that each box stands for, so that their numbers can be added up by box.

import { at } from "../protocol/graph.ts";
import type { Box, Instance } from "./tree.ts";

const owned = new WeakMap<Instance, Map<Box, number[]>>();

/** Gives each row to one box: its own, else that of its first reader, else that of its source. */
function rowsByBox(instance: Instance): Map<Box, number[]> {
  const { rows } = instance.subgraph;
  const owners: (Box | undefined)[] = rows.map(() => undefined);
  for (const box of instance.boxes) if (box.item.row !== undefined) owners[box.item.row] = box;
  const isDrawn = owners.map(Boolean);
  for (let index = rows.length - 1; index >= 0; index--) {
    for (const [source] of owners[index] ? at(rows, index).inputs : []) {
      if (!isDrawn[source]) owners[source] = owners[index];
    }
  }
  const found = new Map<Box, number[]>();
  rows.forEach(({ op, inputs }, index) => {
    if (!op?.dead) owners[index] ??= inputs.map(([source]) => owners[source]).find(Boolean);
    const owner = owners[index];
    if (!op || !owner) return;
    if (!found.has(owner)) found.set(owner, []);
    found.get(owner)?.push(index);
  });
  return found;
}

/**
 * The paths of a box's own op, the helper ops folded into it, and all that it holds: bodies, and
 * every step and copy, shown or not. No op belongs to two siblings, so their sums add up.
 * In a large graph, a body counts once its part has arrived.
 */
export function* opsOf(box: Box): Generator<string> {
  yield* ownOps(box);
  for (const member of box.members) yield* opsOf(member);
}

/** Returns the paths of a box's own op and of the helper ops folded into it. */
export function ownOps(box: Box): string[] {
  const { home } = box;
  if (!home) return [];
  if (!owned.has(home)) owned.set(home, rowsByBox(home));
  return (owned.get(home)?.get(box) ?? []).map(
    (row) => home.prefix + at(home.subgraph.rows, row).id,
  );
}
