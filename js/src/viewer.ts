// The large bundle: everything that draws. Both the widget and the exported page load it.

import { dotEngine, startWorker } from "./layout/engine.ts";
import type { Host, Viewer } from "./protocol/host.ts";
import type { Shown } from "./protocol/schema.ts";

// A worker needs the main thread for a moment before it runs by itself.
const WORKER_HEAD_START_MS = 15;

// Graphviz and Plotly are both slow to start, so they start side by side, and before any graph comes.
startWorker();
const app = new Promise((resume) => setTimeout(resume, WORKER_HEAD_START_MS)).then(
  () => import("./app/app.ts"),
);

export const mount: Viewer["mount"] = async (element, host, signal) => {
  const { App } = await app;
  if (!signal.aborted) new App(element, host, dotEngine(signal), signal);
};

/** What `host` shows, as SVG. */
export async function still(host: Host, shown: Shown): Promise<string> {
  return (await import("./still/in-page.ts")).stillOf(host, shown);
}
