// Bundles everything but Plotly and Graphviz, for the widget and the exported page.

import { App } from "./app/app.ts";
import { dotEngine, useWorkers } from "./layout/engine.ts";
import { usePlotly } from "./plot/library.ts";
import { warmUp } from "./plot/warmup.ts";
import type { Viewer } from "./protocol/host.ts";

export { drawSnapshot as snapshot } from "./svg-export/in-page.ts";

// If no graph has arrived after this long, there is time to warm up Plotly.
const WARM_UP_MS = 100;

let isWanted = false;

export const start: Viewer["start"] = (workers, plotly) => {
  useWorkers(workers);
  usePlotly(plotly);
  void plotly.then((library) => setTimeout(() => isWanted || warmUp(library), WARM_UP_MS));
};

export const mount: Viewer["mount"] = async (element, host, signal) => {
  isWanted = true;
  if (!signal.aborted) new App(element, host, dotEngine(signal), signal);
};
