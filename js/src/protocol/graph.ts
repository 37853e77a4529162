// Defines a graph as the viewer holds it, once packed.ts has unpacked what Python sent.

import type {
  EdgeKind,
  Look,
  MetricInfo,
  Mode,
  OpKind,
  Part,
  Start,
  SubgraphSummary,
  ValueType,
} from "./schema.ts";

export interface Item extends Look {
  id: string;
  /** The position of the item that holds it, or -1. */
  parent: number;
  row?: number;
  /** For a box directly in a run of unrolled steps or in folded copies, which one it is in. */
  step?: number;
}

export type Edge = [
  source: number,
  output: number,
  target: number,
  input: number,
  kind: EdgeKind,
  label: string,
  hue: number,
];

export interface Diagram {
  items: Item[];
  edges: Edge[];
}

export interface Row {
  id: string;
  inputs: [row: number, output: number][];
  controls: number[];
  values: [label: string, type: ValueType][];
  op?: OpKind & { name: string };
}

/** In a large graph, it has no rows and no diagrams until their part has come. */
export interface Subgraph extends SubgraphSummary, Partial<Record<Mode, Diagram>> {
  rows: Row[];
}

/** The values of the metric that the picture is coloured by. */
export interface Colouring {
  metric: MetricInfo;
  note: string;
  /** Null is unknown. */
  byPath: Map<string, number | null>;
  fates: Map<string, string>;
  total: number;
  /** How many ops are unknown. */
  unknown: number;
  /** The smallest and the largest value above zero. */
  least: number;
  most: number;
}

export interface Graph extends Pick<Start, "roots" | "sources" | "compared" | "layers"> {
  missing: Part[];
  subgraphs: Subgraph[];
  /** Run counts to show on boxes. They are by path, as two calls of a function share its items. */
  overlay: Map<string, string>;
  colouring?: Colouring;
}

/** Returns `list[index]`, for an index that is known to be in range. */
export function at<T>(list: readonly T[], index: number): T {
  const found = list[index];
  if (found === undefined) throw new Error(`No element ${index} among ${list.length}.`);
  return found;
}
