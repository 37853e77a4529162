// The page's dot. It is built on its own, to start as a worker or on the main thread.

import { supplyWasm } from "graphlens:graphviz";
import { runDot } from "./graphviz.ts";

export { runDot, supplyWasm };

// WebAssembly is compiled as it first runs, so this has the parts that a real layout has.
const REHEARSAL = `digraph { node [shape=box label=""] { rank=source a } a -> b:p:n a -> c b -> c
b [label=<<table><tr><td port="p" fixedsize="true" width="9" height="9"></td></tr></table>>] }`;

if ("WorkerGlobalScope" in globalThis) {
  globalThis.onmessage = (first: MessageEvent<Uint8Array>) => {
    postMessage({});
    supplyWasm(first.data);
    runDot(REHEARSAL).catch(() => {});
    globalThis.onmessage = ({ data }: MessageEvent<string>) => {
      runDot(data).then(
        (json) => postMessage({ json }),
        (error) => postMessage({ error: String(error) }),
      );
    };
  };
}
