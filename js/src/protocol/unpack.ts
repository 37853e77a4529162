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

/** Reads what build.mjs packs: where the first two parts end, Graphviz, its worker, the viewer. */
export async function importViewer(bytes: ArrayBufferView): Promise<Viewer> {
  const whole = await unzipped(bytes).arrayBuffer();
  const header = new DataView(whole);
  const [wasmEnd, workerEnd] = [header.getUint32(0), header.getUint32(4)];
  const script = (start: number, end?: number) =>
    new Blob([new Uint8Array(whole).subarray(start, end)], { type: "text/javascript" });
  // Graphviz and Plotly start side by side.
  const wasm = new Uint8Array(whole.slice(8, wasmEnd));
  const workers = new DotWorkers(script(wasmEnd, workerEnd), wasm);
  const url = URL.createObjectURL(script(workerEnd));
  try {
    const viewer: Viewer = await import(url);
    viewer.start(workers);
    return viewer;
  } finally {
    URL.revokeObjectURL(url);
  }
}
