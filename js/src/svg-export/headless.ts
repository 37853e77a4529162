// Runs in a bare V8 engine, which has no fonts and no web APIs. svg_export.py starts it.

import { runDot } from "../layout/graphviz.ts";
import type { Part } from "../protocol/schema.ts";
import type { SvgRequest } from "./draw.ts";
import { drawSvg, partsOf } from "./draw.ts";

interface Job extends SvgRequest {
  parts: Record<Part, string>;
  usesDot: boolean;
}

// Helvetica's approximate letter widths, relative to the font size. The SVG fits text to them.
const WIDTHS: [RegExp, number][] = [
  [/[ijl|']/, 0.23],
  [/[ftI .,:;!/\\[\]·\u00a0]/, 0.28],
  [/[r(){}"*-]/, 0.34],
  [/[cksvxyzJ]/, 0.5],
  [/[mMW%@…↻]/, 0.86],
  [/[A-Zw&]/, 0.69],
  [/[\u2190-\u{10ffff}]/u, 1],
];
const USUAL_WIDTH = 0.56;
const BOLD = 1.08;

function measure(text: string, size: number, isBold: boolean): number {
  let width = 0;
  for (const letter of text)
    width += WIDTHS.find(([letters]) => letters.test(letter))?.[1] ?? USUAL_WIDTH;
  return width * size * (isBold ? BOLD : 1);
}

globalThis.performance ??= { now: Date.now } as Performance;

export async function draw(job: Job): Promise<string> {
  const parts = await partsOf(async (part) => job.parts[part]);
  const dot = job.usesDot ? runDot : () => Promise.reject(new Error("dot took too long."));
  return drawSvg(job, parts, dot, { family: "Helvetica, Arial, sans-serif", measure });
}
