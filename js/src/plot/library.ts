// Gives access to Plotly, which starts later than the rest of the viewer.

import type { PlotlyLibrary } from "../protocol/host.ts";

let loading: Promise<PlotlyLibrary>;
let loaded: PlotlyLibrary | undefined;

export function usePlotly(given: Promise<PlotlyLibrary>): void {
  loading = given;
  given.then((library) => (loaded = library)).catch(() => {});
}

/** Calls `use` at once if Plotly has started, and otherwise as soon as it has. */
export async function withPlotly<T>(use: (plotly: PlotlyLibrary) => T | Promise<T>): Promise<T> {
  return use(loaded ?? (await loading));
}

export function purge(plot: HTMLElement): Promise<void> {
  return withPlotly((plotly) => plotly.purge(plot));
}
