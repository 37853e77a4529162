// Finds ops and boxes by text, inside closed bodies too.

import type { Item, Level } from "../schema.ts";
import { at } from "../schema.ts";
import type { Box, Tree } from "./tree.ts";

export const MOST_HITS = 200;

function score(item: Item, level: Level, words: string[]): number {
  const op = level.rows[item.row ?? -1]?.op;
  const names = [item.title, item.label, op?.type].map((each) => each?.toLowerCase());
  // A box's notes repeat what its ops say, and it is the ops that are wanted.
  const notes = item.kind === "op" ? (item.notes ?? []) : [];
  const own = [...names, item.detail, ...notes].join(" ").toLowerCase();
  const all = `${own} ${op?.name.toLowerCase() ?? ""}`;
  if (!words.every((word) => all.includes(word))) return 0;
  if (words.some((word) => names.includes(word))) return 3;
  return words.some((word) => own.includes(word)) ? 2 : 1;
}

function hitsIn(tree: Tree, words: string[], wanted: number, found: Map<string, Box>): void {
  // Levels without a hit are never instantiated, however often they are called.
  const known = new Map<number, boolean>();
  const hasHit = (number: number | undefined): boolean => {
    if (number === undefined) return false;
    if (!known.has(number)) {
      const level = at(tree.graph.levels, number);
      const matches = (item: Item) =>
        score(item, level, words) === wanted || hasHit(level.rows[item.row ?? -1]?.op?.level);
      known.set(number, level[tree.mode].items.some(matches));
    }
    return known.get(number) === true;
  };
  const visit = (container: Box) => {
    for (const box of container.inner?.boxes ?? []) {
      if (found.size >= MOST_HITS) return;
      const isHit = box.home && score(box.item, box.home.level, words) === wanted;
      if (isHit && !found.has(box.id)) found.set(box.id, box);
      if (hasHit(box.innerLevel)) visit(box);
    }
  };
  visit(tree.root);
}

/** Hits in the first tree come first, and within a tree the closest matches. */
export function search(trees: Tree[], query: string): Box[] {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const found = new Map<string, Box>();
  if (words.length) {
    for (const tree of trees) for (const wanted of [3, 2, 1]) hitsIn(tree, words, wanted, found);
  }
  return [...found.values()];
}
