// Finds ops and boxes by text, inside closed bodies too.

import type { Diagram, Graph, Item, Subgraph } from "../protocol/graph.ts";
import { at } from "../protocol/graph.ts";
import type { LayerFacts } from "../protocol/schema.ts";
import type { Box, Tree } from "./tree.ts";

export const MOST_HITS = 5000;

const texts = new WeakMap<Diagram, string[]>();

/** Returns an item's search text: its names between tabs, its other text, its TensorFlow name. */
function textOf(item: Item, subgraph: Subgraph, graph: Graph): string {
  const row = subgraph.rows[item.row ?? -1];
  const op = row?.op;
  const layer = graph.layers[(item.layer ?? 0) - 1];
  // A label with a slash is a weight's whole path, of which the notes have only the end.
  const read = (row?.inputs ?? []).map(
    ([source, port]) => subgraph.rows[source]?.values[port]?.[0],
  );
  const paths = read.filter((label) => label?.includes("/"));
  const own = layer ? [layer.name, layer.className, ...layer.weights.map(([path]) => path)] : [];
  // A box's notes repeat what its ops say, and it is the ops that are wanted.
  const notes = item.kind === "op" ? (item.notes ?? []) : [];
  const detail = item.role ? "" : (item.detail ?? "");
  const names = [item.title, item.label, op?.type, ...own].join("\t");
  const rest = `${op?.name ?? ""} ${paths.join(" ")}`;
  return `\t${names}\t${detail} ${notes.join(" ")}\n${rest}`.toLowerCase();
}

function scores(graph: Graph, subgraph: Subgraph, diagram: Diagram, words: string[]): number[] {
  if (!texts.has(diagram))
    texts.set(
      diagram,
      diagram.items.map((item) => textOf(item, subgraph, graph)),
    );
  return (texts.get(diagram) ?? []).map((text) => {
    if (!words.every((word) => text.includes(word))) return 0;
    if (words.some((word) => text.includes(`\t${word}\t`))) return 3;
    return words.some((word) => text.indexOf(word) < text.lastIndexOf("\n")) ? 2 : 1;
  });
}

function hitsIn(tree: Tree, words: string[], found: Map<string, Box>): void {
  const scored = new Map<Subgraph, number[]>();
  const scoresOf = (subgraph: Subgraph) => {
    const diagram = subgraph[tree.mode];
    if (!scored.has(subgraph))
      scored.set(subgraph, diagram ? scores(tree.graph, subgraph, diagram, words) : []);
    return scored.get(subgraph) ?? [];
  };
  for (const wanted of [3, 2, 1]) {
    // Subgraphs without a hit are never instantiated, however often they are called.
    const known = new Map<number, boolean>();
    const hasHit = (number: number | undefined): boolean => {
      if (number === undefined) return false;
      if (!known.has(number)) {
        const subgraph = at(tree.graph.subgraphs, number);
        const isHere = scoresOf(subgraph).includes(wanted);
        known.set(number, isHere || subgraph.rows.some((row) => hasHit(row.op?.subgraph)));
      }
      return known.get(number) === true;
    };
    const searchIn = ({ inner }: Box) => {
      const own = inner ? scoresOf(inner.subgraph) : [];
      for (const [index, box] of inner?.boxes.entries() ?? []) {
        if (found.size >= MOST_HITS) return;
        if (own[index] === wanted && !found.has(box.id)) found.set(box.id, box);
        if (hasHit(box.innerSubgraph)) searchIn(box);
      }
    };
    if (hasHit(tree.root.innerSubgraph)) searchIn(tree.root);
  }
}

const wordsIn = (query: string) => query.toLowerCase().split(/\s+/).filter(Boolean);

/** The layers that match, but have no ops to find. */
export function absentLayers(layers: LayerFacts[], query: string): LayerFacts[] {
  const words = wordsIn(query);
  return layers.filter(
    ({ name, className, absence }) =>
      absence && words.every((word) => `${name} ${className}`.toLowerCase().includes(word)),
  );
}

/** Hits in the first tree come first, and within a tree the closest matches. */
export function search(trees: Tree[], query: string): Box[] {
  const words = wordsIn(query);
  const found = new Map<string, Box>();
  if (words.length) for (const tree of trees) hitsIn(tree, words, found);
  return [...found.values()];
}
