// Defines where the viewer gets its data: a kernel, or the exported page itself.

import type { DotWorkers } from "./dot-workers.ts";
import type { Answer, CatalogPayload, Part, Shown } from "./schema.ts";

export interface Host {
  readonly fillsPage: boolean;
  catalog(): CatalogPayload;
  shown(): Shown;
  setShown(shown: Shown): void;
  /** Resolves to a part of the graph as text. */
  graph(key: string, part: Part): Promise<string>;
  /** Whether this graph has real example inputs, and a kernel to run it on them. */
  canProbe(key: string): boolean;
  /** Sends a question to graphlens/viewer/probe_answers.py. */
  probe(question: object): Promise<Answer>;
  onChange(what: "catalog" | "shown", listener: () => void): void;
}

export type PlotlyLibrary = typeof import("plotly.js");

export interface Viewer {
  start(workers: DotWorkers, plotly: Promise<PlotlyLibrary>): void;
  mount(element: HTMLElement, host: Host, signal: AbortSignal): Promise<void>;
}
