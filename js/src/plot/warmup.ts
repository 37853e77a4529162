// Draws a small hidden figure, so that Plotly's code is compiled before the first graph arrives.

import Plotly from "plotly.js/lib/core";

export async function warmUp(): Promise<void> {
  const plot = document.createElement("div");
  const axis = { visible: false, type: "linear", range: [0, 9] as number[] } as const;
  await Plotly.react(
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
  ).catch(() => {});
  Plotly.purge(plot);
}
