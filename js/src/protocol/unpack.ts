// Unpacks what Python compressed: graphs, and the viewer itself.

import type { Viewer } from "./host.ts";

export function gunzip(bytes: ArrayBufferView): Promise<string> {
  const stream = new Blob([bytes as BlobPart]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("gzip"))).text();
}

export async function importViewer(bytes: ArrayBufferView): Promise<Viewer> {
  const url = URL.createObjectURL(new Blob([await gunzip(bytes)], { type: "text/javascript" }));
  try {
    return await import(url);
  } finally {
    URL.revokeObjectURL(url);
  }
}
