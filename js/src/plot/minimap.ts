// Draws a small map of the whole picture, while only a part of it is on screen.

import { h } from "../dom/elements.ts";
import type { Point, Size } from "../layout/geometry.ts";
import { grown, holds } from "../layout/geometry.ts";
import type { Scene } from "../layout/scene.ts";
import type { Camera } from "./camera.ts";
import { viewport } from "./camera.ts";
import { paintOfBox } from "./heat.ts";
import type { Palette } from "./palette.ts";

const WIDTH = 34;
// A wide picture is stretched to this, so that there is something to point at.
const LEAST_HEIGHT = 40;
const BUTTONS_SPACE = 130;

export class Minimap {
  readonly #map = h("canvas");
  readonly #window = h("div");
  readonly element = h(
    "div",
    { class: "minimap", role: "img", "aria-label": "Minimap", title: "Click to go there" },
    this.#map,
    this.#window,
  );
  #drawn: [Scene?, Palette?, number?] = [];

  constructor(goTo: (point: Point) => void) {
    this.element.hidden = true;
    const follow = (event: PointerEvent) => {
      const [scene] = this.#drawn;
      if (!scene || event.buttons !== 1) return;
      this.element.setPointerCapture(event.pointerId);
      const { left, top, width, height } = this.element.getBoundingClientRect();
      const share = (offset: number, whole: number) => Math.min(1, Math.max(0, offset / whole));
      goTo({
        x: share(event.clientX - left, width) * scene.bounds.width,
        y: share(event.clientY - top, height) * scene.bounds.height,
      });
    };
    this.element.onpointerdown = this.element.onpointermove = follow;
  }

  show(scene: Scene | undefined, camera: Camera, screen: Size, palette: Palette): void {
    const seen = viewport(camera, screen);
    this.element.hidden = !scene || holds(grown(seen, 12), scene.bounds);
    if (!scene || this.element.hidden) return;
    const { width, height } = scene.bounds;
    const tall = Math.min(screen.height - BUTTONS_SPACE, (3 * WIDTH * height) / width);
    const state: [Scene, Palette, number] = [scene, palette, Math.max(LEAST_HEIGHT, tall)];
    if (state.some((each, index) => each !== this.#drawn[index])) this.#draw(...state);
    this.#drawn = state;
    const percent = (part: number, whole: number) => `${Math.max(0, (100 * part) / whole)}%`;
    Object.assign(this.#window.style, {
      left: percent(seen.x, width),
      top: percent(seen.y, height),
      right: percent(width - seen.x - seen.width, width),
      bottom: percent(height - seen.y - seen.height, height),
    });
  }

  #draw(scene: Scene, palette: Palette, height: number): void {
    Object.assign(this.element.style, { width: `${WIDTH}px`, height: `${height}px` });
    Object.assign(this.#map, { width: 2 * WIDTH, height: 2 * height });
    const context = this.#map.getContext("2d") as CanvasRenderingContext2D;
    context.scale(this.#map.width / scene.bounds.width, this.#map.height / scene.bounds.height);
    for (const { box, isOpen, x, y, width, height } of scene.boxes.values()) {
      context.globalAlpha = isOpen ? 0.12 : 0.7;
      context.fillStyle = paintOfBox(palette, box).stroke;
      context.fillRect(x, y, width, height);
    }
  }
}
