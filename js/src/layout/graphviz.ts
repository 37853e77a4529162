// Runs dot, in whichever thread or engine imports this.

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
