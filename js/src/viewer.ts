// The large bundle: everything that draws. Both the widget and the exported page load it.

import { dotEngine } from "./layout/engine.ts";
import type { Viewer } from "./protocol/host.ts";

// A worker needs the main thread for a moment before it runs by itself.
const WORKER_HEAD_START_MS = 15;

export const mount: Viewer["mount"] = async (element, host, signal) => {
  // Graphviz and Plotly are both slow to start, so they start side by side.
  const engine = dotEngine(signal);
  engine.run("digraph {}").catch(() => {});
  await new Promise((resume) => setTimeout(resume, WORKER_HEAD_START_MS));
  const { App } = await import("./app/app.ts");
  if (!signal.aborted) new App(element, host, engine, signal);
};
