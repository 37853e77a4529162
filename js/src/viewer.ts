// The large bundle: everything that draws. Both the widget and the exported page load it.

import { dotEngine, useWorkers } from "./layout/engine.ts";
import type { Viewer } from "./protocol/host.ts";

export { drawSnapshot as snapshot } from "./svg-export/in-page.ts";

// If no graph has arrived after this long, there is time to warm up Plotly.
const WARM_UP_MS = 100;

let app: Promise<typeof import("./app/app.ts")>;
let isWanted = false;

export const start: Viewer["start"] = (workers) => {
  useWorkers(workers);
  app = workers.started.then(() => import("./app/app.ts"));
  void app.then(async () => {
    const { warmUp } = await import("./plot/warmup.ts");
    setTimeout(() => isWanted || warmUp(), WARM_UP_MS);
  });
};

export const mount: Viewer["mount"] = async (element, host, signal) => {
  isWanted = true;
  const { App } = await app;
  if (!signal.aborted) new App(element, host, dotEngine(signal), signal);
};
