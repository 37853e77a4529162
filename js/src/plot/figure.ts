// Turns a scene into a Plotly figure: one path shape for each style, and text only where legible.

import type { Data, Layout, Shape } from "plotly.js";
import type { Point, Rect, Size } from "../layout/geometry.ts";
import { grown, holds, overlaps } from "../layout/geometry.ts";
import type { PlacedBox, PlacedLeg, Scene } from "../layout/scene.ts";
import { EDGE_FONT_SIZE, FONT, HEADER_HEIGHT, ICON_WIDTH } from "../layout/text.ts";
import type { Colouring } from "../protocol/graph.ts";
import type { VisibleEdge } from "../visible/edges.ts";
import { headline, ticksOf } from "../visible/metric-text.ts";
import type { Box } from "../visible/tree.ts";
import type { Camera } from "./camera.ts";
import { viewport } from "./camera.ts";
import { heatColour, paintOfBox, SHADES } from "./heat.ts";
import type { SizedLabel } from "./label-size.ts";
import { closedBoxLabels, LEAST_PIXELS, openBoxLabels, pixelsFor } from "./label-size.ts";
import type { Mark, PlacedMark } from "./marks.ts";
import {
  BADGE_RADIUS,
  leaderBetween,
  NOTE_FONT_SIZE,
  NOTE_LINE_HEIGHT,
  noteBeside,
  placeMarks,
  shapesOf,
} from "./marks.ts";
import type { Palette } from "./palette.ts";
import { hueColour, mix } from "./palette.ts";
import { arrowPath, boxPath, cornersPath, curvePath, signPath, stubs } from "./paths.ts";

export interface Figure {
  data: Data[];
  layout: Partial<Layout>;
}

interface Style {
  name: string;
  fill?: string;
  stroke?: string;
  width?: number;
  isDashed?: boolean;
}

// A shape label beside an edge is enlarged by at most this factor, and then left out.
const MOST_LABEL_GROWTH = 1.35;
export const LEGEND_HEIGHT = 44;
const LEGEND_WIDTH = 130;
// Open boxes take the layers below these, one for each depth.
const LAYERS = { edges: 1000, titles: 1001, boxes: 1002, marks: 1003, findings: 1004 };

/** Plotly reads tags and entities in text. */
function escaped(text: string): string {
  return text
    .replace(/&/g, "&amp;")
    .replace(/</g, "&lt;")
    .replace(/>/g, "&gt;")
    .replace(/\s/g, " ");
}

class Drawing {
  readonly #shapes = new Map<string, { layer: number; style: Style; paths: string[] }>();
  readonly #texts = new Map<
    string,
    { size: number; isCentred: boolean; points: (Point & { text: string })[] }
  >();

  /** The space of the titles that are drawn larger than their boxes' headers. */
  readonly titles: Rect[] = [];

  constructor(
    readonly palette: Palette,
    readonly scale: number,
  ) {}

  path(layer: number, style: Style, path: string): void {
    const key = `${layer} ${Object.values(style)}`;
    if (!this.#shapes.has(key)) this.#shapes.set(key, { layer, style, paths: [] });
    this.#shapes.get(key)?.paths.push(path);
  }

  text({ runs, pixels: size, isCentred, x, y }: SizedLabel): void {
    const text = runs
      .map(({ text, style }) => {
        if (style === "plain") return escaped(text);
        if (style === "bold") return `<b>${escaped(text)}</b>`;
        return `<span style="fill:${this.palette.faint}">${escaped(text)}</span>`;
      })
      .join("");
    const key = `${size} ${isCentred}`;
    if (!this.#texts.has(key)) this.#texts.set(key, { size, isCentred, points: [] });
    this.#texts.get(key)?.points.push({ x, y, text });
  }

  /** Removes the text in a rectangle. Plotly draws all text above all shapes. */
  clear(rect: Rect): void {
    for (const texts of this.#texts.values())
      texts.points = texts.points.filter((point) => !holds(rect, point));
  }

  shapes(): Partial<Shape>[] {
    const thickness = Math.max(0.6, Math.min(this.scale, 2));
    return [...this.#shapes.values()]
      .sort((a, b) => a.layer - b.layer)
      .map(({ style, paths }) => ({
        type: "path",
        layer: "below",
        name: style.name,
        path: paths.join(""),
        fillrule: "nonzero",
        fillcolor: style.fill ?? "rgba(0,0,0,0)",
        line: {
          color: style.stroke,
          width: style.stroke ? (style.width ?? 1) * thickness : 0,
          dash: style.isDashed ? ("4px,3px" as "dash") : "solid",
        },
      }));
  }

  traces(): Data[] {
    return [...this.#texts.values()].map(({ size, isCentred, points }) => ({
      type: "scatter",
      mode: "text",
      x: points.map((point) => point.x),
      y: points.map((point) => point.y),
      text: points.map((point) => point.text),
      textposition: isCentred ? "middle center" : "middle right",
      textfont: { family: FONT, size, color: this.palette.text },
      hoverinfo: "skip",
    }));
  }
}

export function focusIcon({ x, y, width }: Rect): Point {
  return { x: x + width - 13, y: y + HEADER_HEIGHT / 2 };
}

const isCompared = (box: Box) => box.tree.graph.compared !== null;

function drawOpenBox(drawing: Drawing, placed: PlacedBox, isRoot: boolean): void {
  const { palette } = drawing;
  const { stroke } = paintOfBox(palette, placed.box, { ...placed.box.item, category: undefined });
  const isControl = ["loop", "choice"].includes(placed.box.item.kind);
  const ground = mix(palette.background, palette.faint, 0.025 * Math.min(placed.depth + 1, 5));
  const fill = mix(ground, stroke, isControl ? 0.06 : 0.03);
  const outline = isControl ? stroke : mix(fill, stroke, 0.55);
  const style = {
    name: `open ${placed.box.item.kind}`,
    fill,
    stroke: outline,
    width: isControl ? 1.6 : 1,
  };
  drawing.path(placed.depth, style, boxPath(placed, 9));
  const y = placed.y + HEADER_HEIGHT / 2 + 1;
  const x = placed.x + placed.titleX + ICON_WIDTH + 4;
  // Edges that enter at the top pass under the title.
  const ribbon = { x: x - 17, y: y - 8, width: (placed.widths[0] ?? 0) + 21, height: 16 };
  drawing.path(LAYERS.titles, { name: "title", fill }, boxPath(ribbon, 3));
  for (const each of openBoxLabels(placed, drawing.scale, drawing.titles)) drawing.text(each);
  const icons = signPath({ x: x - 10, y }, "minus") + cornersPath(focusIcon(placed));
  if (!isRoot) drawing.path(LAYERS.marks, { name: "icon", stroke, width: 1.4 }, icons);
}

function drawClosedBox(drawing: Drawing, placed: PlacedBox): void {
  const { box } = placed;
  const paint = paintOfBox(drawing.palette, box);
  // Dead ops are marked only with "All ops": a loss that nothing reads is dead, but it matters.
  const isDead = box.row?.op?.dead && box.tree.mode === "full";
  const fill = isDead ? drawing.palette.background : paint.fill;
  const width = box.item.hue || box.item.change || (box.canOpen && !box.item.small) ? 1.6 : 1;
  const style = {
    name: box.item.kind,
    fill,
    stroke: paint.stroke,
    width,
    isDashed: isDead || paint.isDashed || box.item.change === "removed",
  };
  drawing.path(LAYERS.boxes, style, boxPath(placed, radiusOf(box)));
  const middle = placed.y + placed.height / 2;
  if (box.canOpen) {
    const plus = signPath({ x: placed.x + 13, y: middle }, "plus");
    drawing.path(LAYERS.marks, { name: "icon", stroke: paint.stroke, width: 1.6 }, plus);
  }
  for (const each of closedBoxLabels(placed, drawing.scale)) {
    const spot = { x: placed.x, y: each.y, width: placed.width, height: 1 };
    if (!drawing.titles.some((title) => overlaps(title, spot))) drawing.text(each);
  }
}

function radiusOf({ item, canOpen }: Box): number {
  return item.kind === "input" || item.kind === "output" ? 16 : canOpen ? 9 : 4;
}

function drawLeg(drawing: Drawing, { leg, curve, isAside }: PlacedLeg, isLit: boolean): void {
  const { palette } = drawing;
  const edge = leg.edges[0] as VisibleEdge;
  const { kind } = edge;
  if (kind === "saved" && !isLit) return;
  const hue = isCompared(edge.from) ? 0 : edge.hue;
  const plain = kind === "back" ? (palette.paints.loop?.stroke ?? "") : palette.edge;
  const colour = hue ? hueColour(palette, hue) : isLit ? palette.accent : plain;
  const width = isLit ? 2.4 : hue ? 1.7 : 1.1;
  const style = {
    name: `${kind} edge`,
    stroke: colour,
    width,
    isDashed: kind === "control" || kind === "saved",
  };
  const parts = isAside && !isLit ? stubs(curve) : [curve];
  drawing.path(LAYERS.edges, style, parts.map(curvePath).join(""));
  if (leg.head.child && !leg.head.port) {
    const arrow = { name: "arrow", fill: colour, stroke: colour, width: width / 2 };
    drawing.path(LAYERS.marks, arrow, arrowPath(parts.at(-1) ?? curve));
  }
}

function drawMark(drawing: Drawing, { placed, badge }: PlacedMark): void {
  const { alert, background } = drawing.palette;
  const pixel = 1 / drawing.scale;
  const around = (left: number, top: number, width: number, height: number) => {
    const corner = { x: badge.x + left * pixel, y: badge.y + top * pixel };
    return boxPath(
      { ...corner, width: width * pixel, height: height * pixel },
      (width / 2) * pixel,
    );
  };
  const ring = { name: "marked", stroke: alert, width: 2.6 };
  drawing.path(LAYERS.findings, ring, boxPath(grown(placed, 2.5), radiusOf(placed.box) + 2));
  const disc = around(-BADGE_RADIUS, -BADGE_RADIUS, 2 * BADGE_RADIUS, 2 * BADGE_RADIUS);
  drawing.path(LAYERS.findings + 1, { name: "badge", fill: alert }, disc);
  const sign = around(-1.2, -5, 2.4, 6.5) + around(-1.2, 2.8, 2.4, 2.4);
  drawing.path(LAYERS.findings + 2, { name: "badge sign", fill: background }, sign);
}

/** Names the findings of the selected op beside it, with its shapes. */
function drawNote(drawing: Drawing, own: PlacedMark[], scene: Scene, seen: Rect): void {
  const placed = own[0]?.placed;
  if (!placed || !overlaps(placed, seen)) return;
  const { palette, scale } = drawing;
  const titles = [...new Set(own.map((each) => each.title))];
  const lines = [...titles, shapesOf(placed.box)].filter(Boolean);
  const note = noteBeside(placed, lines, scene, seen, scale);
  const fill = mix(palette.background, palette.alert, 0.1);
  const style = { name: "note", fill, stroke: palette.alert };
  drawing.path(LAYERS.findings, style, boxPath(note, 4 / scale));
  const ends = leaderBetween(note, placed).map(({ x, y }) => `${x.toFixed(1)},${y.toFixed(1)}`);
  drawing.path(LAYERS.findings, { name: "leader", stroke: palette.alert }, `M${ends.join("L")}`);
  drawing.clear(grown(note, 8 / scale));
  for (const [index, text] of lines.entries()) {
    drawing.text({
      x: note.x + note.width / 2,
      y: note.y + (5 + (index + 0.5) * NOTE_LINE_HEIGHT) / scale,
      runs: [{ text, style: index < titles.length ? "bold" : "plain" }],
      pixels: NOTE_FONT_SIZE,
      isCentred: true,
    });
  }
}

/** Draws the legend at the bottom left of the viewport, at a fixed size. */
function drawLegend(drawing: Drawing, colouring: Colouring, seen: Rect): void {
  const pixel = 1 / drawing.scale;
  const [x, y] = [seen.x + 20 * pixel, seen.y + seen.height - LEGEND_HEIGHT * pixel];
  const write = (text: string, across: number, down: number, style: "bold" | "faint") => {
    const point = { x: x + across * pixel, y: y + down * pixel };
    drawing.text({ ...point, runs: [{ text, style }], pixels: 11, isCentred: style === "faint" });
  };
  write(headline(colouring), 0, 8, "bold");
  if (!colouring.most) return;
  const width = (LEGEND_WIDTH / (SHADES + 1)) * pixel;
  for (let shade = 0; shade <= SHADES; shade++) {
    const style = { name: "legend", fill: heatColour(drawing.palette, shade / SHADES) };
    const rect = { x: x + shade * width, y: y + 17 * pixel, width, height: 8 * pixel };
    drawing.path(LAYERS.marks, style, boxPath(rect, 0));
  }
  const ticks = ticksOf(colouring);
  for (const [index, tick] of ticks.entries())
    write(tick, (LEGEND_WIDTH * index) / (ticks.length - 1 || 1), 34, "faint");
}

/** A legend, for a picture that has no bar under it, needs `LEGEND_HEIGHT` pixels at the bottom. */
export function figureOf(
  scene: Scene,
  camera: Camera,
  screen: Size,
  palette: Palette,
  selected?: Box,
  hasLegend = true,
  marks: Mark[] = [],
): Figure {
  const { colouring } = scene.view.root.tree.graph;
  // Faint words would be lost on the strongest colours.
  const faint = colouring ? mix(palette.faint, palette.text, 0.65) : palette.faint;
  const drawing = new Drawing({ ...palette, faint }, camera.scale);
  const seen = viewport(camera, screen);
  const nearby = grown(seen, 30);
  const crosses = (edge: VisibleEdge) =>
    !!selected && selected.contains(edge.from) !== selected.contains(edge.to);
  const neighbours = new Set<Box>();

  for (const placed of scene.legs) {
    const lit = placed.leg.edges.filter(crosses);
    for (const edge of lit) neighbours.add(selected?.contains(edge.from) ? edge.to : edge.from);
    if (overlaps(grown(placed.bounds, 1), nearby)) drawLeg(drawing, placed, lit.length > 0);
  }
  for (const placed of scene.boxes.values()) {
    if (!overlaps(placed, nearby)) continue;
    if (placed.isOpen) drawOpenBox(drawing, placed, placed.box === scene.view.root);
    else drawClosedBox(drawing, placed);
    const isSelected = placed.box === selected;
    // An open box is large enough to find; a ring would only hide the colour of its kind.
    if (isSelected ? placed.isOpen && placed.box.hasEnds : !neighbours.has(placed.box)) continue;
    const ring = {
      name: isSelected ? "selected" : "neighbour",
      stroke: palette.accent,
      width: isSelected ? 2.6 : 1.1,
    };
    drawing.path(LAYERS.marks, ring, boxPath(grown(placed, 2.5), radiusOf(placed.box) + 2));
  }
  const pixels = pixelsFor({ size: EDGE_FONT_SIZE }, camera.scale, MOST_LABEL_GROWTH);
  for (const label of pixels < LEAST_PIXELS ? [] : scene.labels) {
    if (!overlaps(label, nearby)) continue;
    const middle = { x: label.x + label.width / 2, y: label.y + label.height / 2 + 1 };
    drawing.text({
      ...middle,
      runs: [{ text: label.text, style: "faint" }],
      pixels,
      isCentred: true,
    });
  }
  const marked = placeMarks(scene, marks);
  for (const each of marked) drawMark(drawing, each);
  const own = marked.filter(({ path, placed }) => path === selected?.id && placed.box === selected);
  drawNote(drawing, own, scene, seen);
  if (colouring && hasLegend) drawLegend(drawing, colouring, seen);

  return {
    data: drawing.traces(),
    layout: {
      width: screen.width,
      height: screen.height,
      margin: { l: 0, r: 0, t: 0, b: 0 },
      showlegend: false,
      paper_bgcolor: palette.background,
      plot_bgcolor: palette.background,
      xaxis: { visible: false, type: "linear", range: [seen.x, seen.x + seen.width] },
      yaxis: { visible: false, type: "linear", range: [seen.y + seen.height, seen.y] },
      shapes: drawing.shapes(),
    },
  };
}
