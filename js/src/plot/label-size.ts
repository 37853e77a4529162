// Chooses the size of each label. Zoomed out, small text is enlarged, and then only titles stay.

import { wordsOf } from "../dom/words.ts";
import type { Point, Rect } from "../layout/geometry.ts";
import { overlaps } from "../layout/geometry.ts";
import type { PlacedBox } from "../layout/scene.ts";
import type { Line, Run } from "../layout/text.ts";
import { HEADER_HEIGHT, ICON_WIDTH } from "../layout/text.ts";

export const LEAST_PIXELS = 9;
// Below this scale a box has no space for its notes.
const LEAST_SCALE_FOR_NOTES = 0.5;
const FEWEST_LETTERS = 4;
// Part of a line was measured in a regular font, which are narrower.
const BOLD_GROWTH = 1.12;

/** `pixels` is its size on screen; the point is in the picture. */
export interface SizedLabel extends Point {
  runs: Run[];
  pixels: number;
  isCentred: boolean;
}

/** Enlarges a line that would be too small, as far as its space allows. */
export function pixelsFor({ size }: Pick<Line, "size">, scale: number, mostGrowth: number): number {
  const plain = size * scale;
  if (plain >= LEAST_PIXELS) return plain;
  // Plotly needs one trace for each size, so keep the sizes few.
  return Math.min(LEAST_PIXELS, Math.floor(plain * Math.max(1, mostGrowth) * 2) / 2);
}

/** Returns the average letter width of a box's first line, in bold at the smallest size. */
function letterPixels({ lines: [line], widths: [width = 0] }: PlacedBox): number {
  const count = line?.runs.reduce((sum, { text }) => sum + [...text].length, 0);
  return line && count ? (width / count / line.size) * LEAST_PIXELS * BOLD_GROWTH : 0;
}

/** The title, or as many of its first words as fit. */
function titleOnly(placed: PlacedBox, pixelsWide: number): Run[] {
  const runs = placed.lines[0]?.runs ?? [];
  const named = runs.filter(({ style }) => style !== "faint");
  const title = (named.length ? named : runs).map(({ text }) => text).join("");
  const space = Math.floor(pixelsWide / letterPixels(placed));
  if (title.length <= space) return [{ text: title, style: "bold" }];
  let start = "";
  for (const word of wordsOf(title)) {
    if (start.length + word.length >= space) break;
    start += word;
  }
  return start.length < FEWEST_LETTERS
    ? []
    : [{ text: `${start.replace(/… $/, "")}…`, style: "bold" }];
}

export function closedBoxLabels(placed: PlacedBox, scale: number): SizedLabel[] {
  const { box, lines, widths } = placed;
  const icon = box.canOpen ? ICON_WIDTH : 0;
  const x = placed.x + (placed.width + icon) / 2;
  const middle = placed.y + placed.height / 2;
  const space = placed.width - icon - 4;
  if (scale < LEAST_SCALE_FOR_NOTES) {
    const runs =
      placed.height * scale >= LEAST_PIXELS ? titleOnly(placed, (space + 4) * scale) : [];
    return runs.length ? [{ x, y: middle, runs, pixels: LEAST_PIXELS, isCentred: true }] : [];
  }
  let top = middle - lines.reduce((sum, line) => sum + line.height, 0) / 2;
  return lines.map((line, index) => {
    const y = top + line.height / 2 + 1;
    top += line.height;
    const growth = Math.min(space / (widths[index] || 1), (line.height + 2) / line.size);
    return { x, y, runs: line.runs, pixels: pixelsFor(line, scale, growth), isCentred: true };
  });
}

/** Zoomed out, a title may extend past its box, but not over the titles in `taken`. */
export function openBoxLabels(placed: PlacedBox, scale: number, taken: Rect[]): SizedLabel[] {
  const [line] = placed.lines;
  if (!line) return [];
  const x = placed.x + placed.titleX + ICON_WIDTH + 4;
  const y = placed.y + HEADER_HEIGHT / 2 + 1;
  if (scale >= LEAST_SCALE_FOR_NOTES) {
    const space = placed.x + placed.width - x - ICON_WIDTH;
    const pixels = pixelsFor(line, scale, space / (placed.widths[0] || 1));
    return [{ x, y, runs: line.runs, pixels, isCentred: false }];
  }
  const runs = titleOnly(placed, Math.max(160, placed.width * scale));
  const width = ((runs[0]?.text.length ?? 0) * letterPixels(placed)) / scale;
  const height = (LEAST_PIXELS + 3) / scale;
  const rect = { x, y: placed.y, width, height };
  if (!runs.length || taken.some((other) => overlaps(rect, other))) return [];
  taken.push(rect);
  return [{ x, y: placed.y + height / 2, runs, pixels: LEAST_PIXELS, isCentred: false }];
}
