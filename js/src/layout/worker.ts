// Runs dot for the page. It is a separate bundle, which starts as a worker or on the main thread.

import { supplyWasm } from "graphlens:graphviz";
import { runDot } from "./graphviz.ts";

export { runDot, supplyWasm };

// WebAssembly is compiled as it first runs, so this warm-up uses the features of a real layout.
const WARM_UP = `digraph { node [shape=box label=""] { rank=source a } a -> b:p:n a -> c b -> c
b [label=<<table><tr><td port="p" fixedsize="true" width="9" height="9"></td></tr></table>>] }`;

if ("WorkerGlobalScope" in globalThis) {
  globalThis.onmessage = (first: MessageEvent<Uint8Array>) => {
    supplyWasm(first.data);
    runDot(WARM_UP).catch(() => {});
    globalThis.onmessage = ({ data }: MessageEvent<string>) => {
      runDot(data).then(
        (svg) => postMessage({ svg }),
        (error) => postMessage({ error: String(error) }),
      );
    };
  };
}
