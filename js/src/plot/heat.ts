// Chooses each box's colour when the picture is coloured by a metric.

import { at } from "../protocol/graph.ts";
import { sumOf } from "../visible/metric-sums.ts";
import { heatOf } from "../visible/metric-text.ts";
import type { Box } from "../visible/tree.ts";
import type { Paint, Palette } from "./palette.ts";
import { mix, paintOf } from "./palette.ts";

// Plotly draws a shape for each colour, and few are quicker.
export const SHADES = 12;

export function heatColour({ heat }: Palette, share: number): string {
  const place = (Math.round(share * SHADES) / SHADES) * (heat.length - 1);
  const below = Math.min(Math.floor(place), heat.length - 2);
  return mix(at(heat, below), at(heat, below + 1), place - below);
}

export function unknownPaint({ background, edge }: Palette): Paint {
  return { fill: mix(background, edge, 0.22), stroke: edge, isDashed: true };
}

/** Returns a box's colours: by the chosen metric if there is one, and else by kind. */
export function paintOfBox(palette: Palette, box: Box, item = box.item): Paint {
  const { colouring, compared } = box.tree.graph;
  if (!colouring) return paintOf(palette, item, compared !== null);
  const sum = sumOf(box);
  if (sum?.unknown && !sum.known) return unknownPaint(palette);
  if (!sum?.known) return { fill: palette.background, stroke: palette.edge };
  const fill = heatColour(palette, heatOf(colouring, sum.known));
  return { fill, stroke: mix(fill, palette.text, 0.4), isDashed: sum.unknown > 0 };
}
