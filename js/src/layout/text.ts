// Builds the text on a box, and measures the space that it needs.

import type { Box } from "../visible/tree.ts";
import type { Size } from "./geometry.ts";

export const FONT = 'system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif';
export const EDGE_FONT_SIZE = 11;
/** From this scale up, all text is at least 9 px. */
export const READABLE_SCALE = 0.75;
/** The bar under the picture, which shows with breadcrumbs or the step control. */
export const BAR_HEIGHT = 30;
export const HEADER_HEIGHT = 24;
/** The space for the + or − at the left of a box that opens, and for the icon at its right. */
export const ICON_WIDTH = 18;
export const PADDING = 9;

// These signs show a change to readers who cannot see its colour.
const SIGNS = { added: "+", removed: "−", changed: "~", inside: "" };

export interface Run {
  text: string;
  style: "bold" | "plain" | "faint";
}

export interface Line {
  runs: Run[];
  size: number;
  height: number;
}

export type Measure = (text: string, size: number, isBold: boolean) => number;

export function canvasMeasure(): Measure {
  const context = document.createElement("canvas").getContext("2d") as CanvasRenderingContext2D;
  const widths = new Map<string, number>();
  return (text, size, isBold) => {
    const key = `${size}${isBold}${text}`;
    if (!widths.has(key)) {
      context.font = `${isBold ? "bold " : ""}${size}px ${FONT}`;
      widths.set(key, context.measureText(text).width);
    }
    return widths.get(key) as number;
  };
}

/** XML, and so an SVG or a PNG, cannot hold a control character or half a surrogate pair. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cs}\ufffe\uffff]/gu, (each) =>
    "\t\n\r".includes(each) ? " " : "\ufffd",
  );
}

export function linesOf(box: Box): Line[] {
  const { kind, title, label, detail, small, assigned } = box.item;
  const count = box.overlay;
  const parts: Run[] = [
    { text: SIGNS[box.item.change || "inside"], style: "bold" },
    { text: kind === "loop" ? "↻" : "", style: "bold" },
    { text: title ?? "", style: kind === "section" && small ? "plain" : "bold" },
    { text: assigned ? `= ${label}` : (label ?? ""), style: "plain" },
    { text: detail ?? "", style: kind === "loop" || kind === "choice" ? "plain" : "faint" },
    { text: count ? `· ${count}` : "", style: "bold" },
  ];
  const runs = parts
    .filter((run) => run.text)
    .map((run, index) => ({ ...run, text: (index ? " " : "") + printable(run.text) }));
  const notes = (box.item.notes ?? []).map(printable);
  const loops = box.canOpen ? box.loopsInside : 0;
  if (loops) notes.push(`↻ ${loops === 1 ? "a loop" : `${loops} loops`} inside`);
  if (box.item.change === "inside") notes.push("differs inside");
  return [
    { runs, size: small ? 12 : 14, height: small ? 14 : 17 },
    ...notes.map((text): Line => ({ runs: [{ text, style: "faint" }], size: 12, height: 13 })),
  ];
}

export function widthOf(line: Line, measure: Measure): number {
  return line.runs.reduce(
    (sum, run) => sum + measure(run.text, line.size, run.style === "bold"),
    0,
  );
}

export function closedSize(box: Box, lines: Line[], measure: Measure): Size {
  const text = Math.max(...lines.map((line) => widthOf(line, measure)));
  const height = lines.reduce((sum, line) => sum + line.height, 0);
  const isLarge = box.canOpen && !box.item.small;
  return {
    // Small text is a little wider than its size suggests, so leave a margin.
    width: Math.ceil(Math.max(40, text * 1.03 + 2 * PADDING + (box.canOpen ? ICON_WIDTH : 0))),
    height: height + (isLarge ? 14 : 6),
  };
}
