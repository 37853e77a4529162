// Unpacks what Python compressed: graphs, and the viewer itself.

import { DotWorkers } from "./dot-workers.ts";
import type { Viewer } from "./host.ts";

function unzipped(bytes: ArrayBufferView): Response {
  const stream = new Response(bytes as BodyInit).body as ReadableStream;
  return new Response(stream.pipeThrough(new DecompressionStream("gzip")));
}

export function gunzip(bytes: ArrayBufferView): Promise<string> {
  return unzipped(bytes).text();
}

function importScript(script: Blob) {
  const url = URL.createObjectURL(script);
  return import(url).finally(() => URL.revokeObjectURL(url));
}

/** Reads what build.mjs packs: Graphviz, its worker, the viewer and Plotly, each after its size. */
export async function importViewer(bytes: ArrayBufferView): Promise<Viewer> {
  const whole = new DataView(await unzipped(bytes).arrayBuffer());
  let end = 0;
  const next = () => {
    const start = end + 4;
    end = start + whole.getUint32(end);
    return new Uint8Array(whole.buffer.slice(start, end));
  };
  const script = () => new Blob([next()], { type: "text/javascript" });
  // All three start side by side.
  const wasm = next();
  const workers = new DotWorkers(script(), wasm);
  const starting = importScript(script());
  const plotly = importScript(script()).then((module) => module.default);
  const viewer: Viewer = await starting;
  viewer.start(workers, plotly);
  return viewer;
}
