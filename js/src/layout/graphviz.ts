// Runs dot, in whichever thread or engine imports this.

import { Graphviz } from "@hpcc-js/wasm-graphviz";

export async function runDot(source: string): Promise<string> {
  const graphviz = await Graphviz.load();
  try {
    // Its JSON takes as long to write as a small layout takes, and "plain" has too few digits.
    return graphviz.layout(source, "svg", "dot");
  } catch (error) {
    // A failed layout can leave the module's memory in any state.
    Graphviz.unload();
    throw error;
  }
}
