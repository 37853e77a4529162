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

// WebAssembly is compiled as it first runs, so this has the parts that a real layout has.
const REHEARSAL = `digraph { node [shape=box label=""] { rank=source a } a -> b:p:n a -> c b -> c
b [label=<<table><tr><td port="p" fixedsize="true" width="9" height="9"></td></tr></table>>] }`;

if ("WorkerGlobalScope" in globalThis) {
  runDot(REHEARSAL).catch(() => {});
  globalThis.onmessage = ({ data }: MessageEvent<string>) => {
    runDot(data).then(
      (json) => postMessage({ json }),
      (error) => postMessage({ error: String(error) }),
    );
  };
}
