// Writes the viewer's Plotly figure as SVG, with no DOM. It decides nothing about the picture.

import type { PlotData, Shape } from "plotly.js";
import type { Rect, Size } from "../layout/geometry.ts";
import type { Measure } from "../layout/text.ts";
import type { Figure } from "../plot/figure.ts";

export interface Font {
  family: string;
  measure: Measure;
}

interface Texts extends Pick<PlotData, "textposition"> {
  x: number[];
  y: number[];
  text: string[];
  textfont: { size: number; color: string };
}

const NAMESPACE = 'xmlns="http://www.w3.org/2000/svg"';
// From the middle of a line to its baseline, as a share of the font's size.
const BASELINE = 0.27;
// The only markup that a figure has. Users' text in it is escaped.
const RUN = /<b>([^<]*)<\/b>|<span style="fill:([^"]*)">([^<]*)<\/span>|([^<]+)/g;

const short = (value: number) => Number(value.toFixed(2));

function pathOf({ path, fillcolor, line }: Partial<Shape>, scale: number): string {
  const fill = fillcolor === "rgba(0,0,0,0)" ? "none" : fillcolor;
  const stroke = line?.width
    ? ` stroke="${line.color}" stroke-width="${short(line.width / scale)}"`
    : "";
  const dash = line?.dash === "solid" ? "" : ` stroke-dasharray="${line?.dash}"`;
  return `<path fill="${fill}"${stroke}${dash} d="${path}"/>`;
}

function textsOf(trace: Texts, scale: number, font: Font): string {
  const size = trace.textfont.size / scale;
  const lines = trace.text.map((markup, index) => {
    let width = 0;
    const runs = markup.replace(RUN, (_, bold, colour, tinted, plain) => {
      const text: string = bold ?? tinted ?? plain;
      width += font.measure(text.replace(/&\w+;/g, "+"), size, bold !== undefined);
      if (plain) return text;
      return `<tspan ${colour ? `fill="${colour}"` : 'font-weight="bold"'}>${text}</tspan>`;
    });
    const x = (trace.x[index] ?? 0) - (trace.textposition === "middle center" ? width / 2 : 0);
    const y = (trace.y[index] ?? 0) + size * BASELINE;
    // The reader's font is not the one that was measured, and must still fit the box.
    const fit = `textLength="${short(width)}" lengthAdjust="spacingAndGlyphs"`;
    return `<text x="${short(x)}" y="${short(y)}" ${fit}>${runs}</text>`;
  });
  return `<g font-size="${short(size)}" fill="${trace.textfont.color}">\n${lines.join("\n")}\n</g>`;
}

/** `seen` is the part of the picture that the figure shows, at the `size` of a screen. */
export function svgOf({ data, layout }: Figure, seen: Rect, size: Size, font: Font): string {
  const scale = size.width / seen.width;
  const [x, y, width, height] = [seen.x, seen.y, seen.width, seen.height].map(short);
  return [
    `<svg ${NAMESPACE} width="${size.width}" height="${size.height}"` +
      ` viewBox="${x} ${y} ${width} ${height}" font-family='${font.family}'>`,
    `<rect x="${x}" y="${y}" width="${width}" height="${height}" fill="${layout.paper_bgcolor}"/>`,
    ...(layout.shapes ?? []).map((shape) => pathOf(shape, scale)),
    ...data.map((trace) => textsOf(trace as unknown as Texts, scale, font)),
    "</svg>\n",
  ].join("\n");
}

/** One SVG of two, the second of which starts at `y`. */
export function stacked(top: string, bottom: string, y: number, size: Size, fill: string): string {
  const { width, height } = size;
  return (
    `<svg ${NAMESPACE} width="${width}" height="${height}" viewBox="0 0 ${width} ${height}">\n` +
    `<rect width="${width}" height="${height}" fill="${fill}"/>\n` +
    `${top}<g transform="translate(0 ${y})">\n${bottom}</g>\n</svg>\n`
  );
}
