// A graph as the viewer holds it, once packed.ts has unpacked what Python sent.

import type {
  EdgeKind,
  LevelSummary,
  Look,
  MetricInfo,
  Mode,
  OpKind,
  Part,
  Start,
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
export interface Level extends LevelSummary, Partial<Record<Mode, Diagram>> {
  rows: Row[];
}

/** What the picture is coloured by. */
export interface Measure {
  metric: MetricInfo;
  note: string;
  /** Null is unknown. */
  byPath: Map<string, number | null>;
  fates: Map<string, string>;
  total: number;
  /** How many ops are unknown. */
  unknown: number;
  /** Of the amounts above zero. */
  least: number;
  most: number;
}

export interface Graph extends Pick<Start, "roots" | "sources" | "compared" | "layers"> {
  missing: Part[];
  levels: Level[];
  /** What is laid over the boxes, by path: a function that is called twice shares its items. */
  overlay: Map<string, string>;
  measure?: Measure;
}

/** Indexing where the index is known to be in range. */
export function at<T>(list: readonly T[], index: number): T {
  const found = list[index];
  if (found === undefined) throw new Error(`No element ${index} among ${list.length}.`);
  return found;
}
