// Shows the legend of the colours, in the bar under the picture.

import { fill, h } from "../../dom/elements.ts";
import { unknownPaint } from "../../plot/heat.ts";
import type { Palette } from "../../plot/palette.ts";
import type { Colouring } from "../../protocol/graph.ts";
import { headline, ticksOf } from "../../visible/metric-text.ts";

export class Legend {
  readonly element = h("div", { class: "scale", role: "group", "aria-label": "Legend" });

  show(colouring: Colouring | undefined, palette: Palette): void {
    this.element.hidden = !colouring;
    if (!colouring) return;
    const ramp = { class: "ramp", style: `--ramp:linear-gradient(90deg,${palette.heat})` };
    const ticks = ticksOf(colouring).map((tick) => h("span", "", tick));
    const swatch = h("i", { style: `background:${unknownPaint(palette).fill}` });
    fill(this.element, [
      h("b", "", headline(colouring)),
      colouring.most > 0 && h("div", ramp, ticks),
      colouring.unknown > 0 && h("span", "legend", h("span", "", swatch, "unknown")),
    ]);
  }
}
