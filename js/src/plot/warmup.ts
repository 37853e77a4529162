// Draws a small hidden figure, so that Plotly and the fonts are warm when the first graph arrives.

import { canvasMeasure } from "../layout/text.ts";
import type { PlotlyLibrary } from "../protocol/host.ts";

export async function warmUp(plotly: PlotlyLibrary): Promise<void> {
  // The browser may have to search all its fonts for the sign of a loop.
  for (const isBold of [true, false]) canvasMeasure()("↻ a", 14, isBold);
  const plot = document.createElement("div");
  const axis = { visible: false, type: "linear", range: [0, 9] as number[] } as const;
  await plotly
    .react(
      plot,
      [{ type: "scatter", mode: "text", x: [1], y: [1], text: ["<b>a</b> <span>b</span>"] }],
      {
        width: 90,
        height: 90,
        xaxis: { ...axis },
        yaxis: { ...axis },
        shapes: [{ type: "path", layer: "below", path: "M0,0L1,1C2,2 3,3 4,4Z" }],
      },
      { staticPlot: true, typesetMath: false },
    )
    .catch(() => {});
  plotly.purge(plot);
}
