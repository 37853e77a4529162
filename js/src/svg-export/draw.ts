// Draws what an explorer shows as one SVG, by the viewer's own steps but with no screen.

import { Navigator } from "../app/navigator.ts";
import { Parts } from "../app/parts.ts";
import type { Rect, Size } from "../layout/geometry.ts";
import { grown, holds } from "../layout/geometry.ts";
import type { Scene } from "../layout/scene.ts";
import type { RunDot } from "../layout/solver.ts";
import { cachedSolver } from "../layout/solver.ts";
import type { Camera } from "../plot/camera.ts";
import { viewport } from "../plot/camera.ts";
import type { Canvas } from "../plot/canvas.ts";
import { figureOf, LEGEND_HEIGHT } from "../plot/figure.ts";
import { PALETTES } from "../plot/palette.ts";
import { startOf } from "../protocol/packed.ts";
import type { MetricInfo, Part, Shown } from "../protocol/schema.ts";
import { colouringOf } from "../visible/metric-sums.ts";
import type { Font } from "./svg.ts";
import { stacked, svgOf } from "./svg.ts";

// The assumed size of an explorer in a notebook, which decides what is open at first.
const SCREEN: Size = { width: 900, height: 600 };
const MARGIN = 12;
const LEGEND_SIZE: Size = { width: 420, height: LEGEND_HEIGHT };
// Of a picture with more boxes than this, a notebook saves only the first screen.
const MOST_BOXES_IN_A_NOTEBOOK = 200;

export interface SvgRequest {
  shown: Shown;
  metrics: MetricInfo[];
  isForNotebook: boolean;
}

class Offscreen implements Pick<Canvas, "camera" | "scene" | "screen" | "show"> {
  camera: Camera = { x: 0, y: 0, scale: 1 };
  scene: Scene | undefined;

  constructor(readonly screen: Size) {}

  show(scene: Scene | undefined, camera: Camera): void {
    this.scene = scene;
    this.camera = camera;
  }
}

export async function partsOf(fetch: (part: Part) => Promise<string>): Promise<Parts> {
  return new Parts(await startOf(await fetch("start")), fetch, (arrival) => arrival);
}

export async function drawSvg(
  { shown, metrics, isForNotebook }: SvgRequest,
  parts: Parts,
  runDot: RunDot,
  font: Font,
): Promise<string> {
  const place = shown.view?.place?.key === shown.key ? shown.view.place : undefined;
  const seen = place?.camera;
  const canvas = new Offscreen(
    seen ? { width: seen.width * seen.scale, height: seen.height * seen.scale } : SCREEN,
  );
  const { graph } = parts;
  graph.overlay = new Map(Object.entries(shown.view?.cached?.[shown.key]?.counts ?? {}));
  graph.colouring = await colouringOf(graph, shown, metrics, () => parts.costs());
  // Without the bodies, the sums would lack the ops in them.
  if (graph.colouring) await parts.need("bodies");
  const tools = { solve: cachedSolver(runDot), measure: font.measure };
  const navigator = new Navigator(parts, canvas as unknown as Canvas, tools, () => {});
  await (place ? navigator.restore(place) : navigator.start());
  if (shown.path && shown.path !== navigator.selected?.id) await navigator.reveal(shown.path);

  const scene = canvas.scene as Scene;
  const whole = grown(scene.bounds, MARGIN);
  const visible = viewport(canvas.camera, canvas.screen);
  const isTooLarge = isForNotebook && scene.boxes.size > MOST_BOXES_IN_A_NOTEBOOK;
  const isFramed = isTooLarge || (place && !holds(grown(visible, 1), scene.bounds));
  const framed = isFramed ? shared(whole, visible) : undefined;
  const { x, y, width, height } = framed ?? whole;
  const camera = { x, y, scale: framed ? canvas.camera.scale : 1 };
  const size = { width: Math.ceil(width * camera.scale), height: Math.ceil(height * camera.scale) };
  const palette = PALETTES[shown.view?.theme ?? "light"];
  const figure = figureOf(scene, camera, size, palette, navigator.selected, false);
  const picture = svgOf(figure, viewport(camera, size), size, font);
  if (!graph.colouring) return picture;
  // The legend gets a strip of its own, where it covers no box.
  const strip = { ...LEGEND_SIZE, width: Math.max(size.width, LEGEND_SIZE.width) };
  const bare = { ...scene, boxes: new Map(), legs: [], labels: [] };
  const legend = figureOf(bare, { x: 0, y: 0, scale: 1 }, strip, palette);
  const below = svgOf(legend, { x: 0, y: 0, ...strip }, strip, font);
  const both = { width: strip.width, height: size.height + strip.height };
  return stacked(picture, below, size.height, both, palette.background);
}

function shared(a: Rect, b: Rect): Rect | undefined {
  const [x, y] = [Math.max(a.x, b.x), Math.max(a.y, b.y)];
  const width = Math.min(a.x + a.width, b.x + b.width) - x;
  const height = Math.min(a.y + a.height, b.y + b.height) - y;
  return width > 0 && height > 0 ? { x, y, width, height } : undefined;
}
