// The data that Python sends. graphlens/view/catalog.py writes it, and packed.ts unpacks the graphs.

export const VERSION = 2;
export const PATH_SEPARATOR = " > ";

export type ItemKind =
  "op" | "input" | "output" | "scope" | "section" | "loop" | "choice" | "call" | "function";

/** In a comparison. "inside" marks a box around any of the others. */
export type Change = "added" | "removed" | "changed" | "inside";

export interface Item {
  id: string;
  kind: ItemKind;
  title?: string;
  label?: string;
  detail?: string;
  notes?: string[];
  category?: string;
  /** The position of the item that holds it, or -1. */
  parent: number;
  row?: number;
  ports?: number[];
  small?: boolean;
  assigned?: boolean;
  hue?: number;
  through?: number[];
  change?: Change;
  /** For a run of unrolled steps, how many; for each box directly in one, the step that it is in. */
  steps?: number;
  step?: number;
}

export type EdgeKind = "data" | "control" | "back";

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

export interface Op {
  type: string;
  name: string;
  attributes?: [name: string, value: string][];
  source?: number;
  level?: number;
  dead?: boolean;
  hint?: string;
  change?: string;
}

export interface Row {
  id: string;
  inputs: [row: number, output: number][];
  controls: number[];
  values: [label: string, type: string][];
  op?: Op;
}

export interface Slot {
  name: string;
  role: string;
  type: string;
  start: string;
  internal: boolean;
}

export type Mode = "folded" | "full";

export type Part = "start" | "bodies" | "full";

/** In a large graph, it has no rows and no diagrams until their part has come. */
export interface Level extends Partial<Record<Mode, Diagram>> {
  loops: number;
  rows: Row[];
  slots: Slot[];
  caption: string;
}

export interface Graph {
  missing: Part[];
  levels: Level[];
  /** The main level of each mode. They differ where TF1 control flow was rebuilt. */
  roots: Record<Mode, number>;
  sources: { place: string; text: string }[];
  compared: [before: string, after: string, summary: string] | null;
}

export interface Offer {
  key: string;
  name: string;
  signature: string;
  note: string;
  /** The heading that it is listed under. */
  group?: string;
}

export interface Trace {
  number: number;
  signature: string;
  seconds: number;
  cause: string;
  differences: string[];
  error: string | null;
  key: string | null;
  /** The key of this trace's graph compared with the nearest earlier one. */
  comparison: string | null;
}

export interface Finding {
  kind: string;
  place: string;
  /** Empty where it would only restate the site's causes. */
  message: string;
  fix: string;
}

export interface Site {
  function: string;
  place: string;
  text: string;
  traces: number;
  failed: number;
  seconds: number;
  helper: boolean;
  through: string;
  workers: Record<string, number>;
  reasons: [traces: number, text: string][];
  findings: Finding[];
  history: Trace[];
}

export interface FileContents {
  name: string;
  description: string;
  listings: [title: string, rows: [name: string, text: string][]][];
}

export interface Catalog {
  file: FileContents | null;
  first: Offer | null;
  offers: Offer[];
  sites: Site[];
  message: string;
}

export interface Shown {
  key: string;
  path: string;
}

/** Where the viewer gets its data: a kernel, or the exported page itself. */
export interface Host {
  readonly fillsPage: boolean;
  catalog(): Catalog;
  shown(): Shown;
  setShown(shown: Shown): void;
  /** Resolves to a part of the graph as text. */
  graph(key: string, part: Part): Promise<string>;
  /** Whether this graph has real example inputs, and a kernel to run it on them. */
  canProbe(key: string): boolean;
  /** Puts a question to graphlens/view/values.py. */
  probe(question: object): Promise<unknown>;
  onChange(what: "catalog" | "shown", listener: () => void): void;
}

export interface Viewer {
  mount(element: HTMLElement, host: Host, signal: AbortSignal): Promise<void>;
}

/** Indexing where the index is known to be in range. */
export function at<T>(list: readonly T[], index: number): T {
  const found = list[index];
  if (found === undefined) throw new Error(`No element ${index} among ${list.length}.`);
  return found;
}
