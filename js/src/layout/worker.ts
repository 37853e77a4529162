// Runs dot. It is built on its own and inlined as text, to start as a worker or on the main thread.

import { Graphviz } from "@hpcc-js/wasm-graphviz";

export async function runDot(source: string): Promise<string> {
  const graphviz = await Graphviz.load();
  try {
    return graphviz.layout(source, "json", "dot");
  } catch (error) {
    // A failed layout can leave the module's memory in any state.
    Graphviz.unload();
    throw error;
  }
}

if ("WorkerGlobalScope" in globalThis) {
  globalThis.onmessage = ({ data }: MessageEvent<string>) => {
    runDot(data).then(
      (json) => postMessage({ json }),
      (error) => postMessage({ error: String(error) }),
    );
  };
}
