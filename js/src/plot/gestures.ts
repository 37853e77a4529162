// Turns pointer, wheel and key events on the canvas into pans, zooms, clicks and hovers.

import type { Point } from "../layout/geometry.ts";
import { between, distance } from "../layout/geometry.ts";

export interface Gestures {
  pan(by: Point): void;
  zoom(factor: number, about?: Point): void;
  fit(): void;
  click(point: Point): void;
  hover(point: Point | undefined): void;
}

export const ZOOM_STEP = 1.3;
const CLICK_SLACK = 4;
const PAN_STEP = 60;

export function listenForGestures(element: HTMLElement, on: Gestures, signal: AbortSignal): void {
  const pressed = new Map<number, Point>();
  let travelled = 0;

  function place(event: MouseEvent): Point {
    const { left, top } = element.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  }

  function listen<K extends keyof HTMLElementEventMap>(
    type: K,
    listener: (event: HTMLElementEventMap[K]) => void,
  ): void {
    element.addEventListener(type, listener, { signal, passive: false });
  }

  listen("pointerdown", (event) => {
    if (event.button !== 0) return;
    travelled = pressed.size ? Infinity : 0;
    pressed.set(event.pointerId, place(event));
    element.setPointerCapture(event.pointerId);
  });
  listen("pointermove", (event) => {
    const [before, now] = [pressed.get(event.pointerId), place(event)];
    if (!before) return on.hover(now);
    travelled += distance(before, now);
    const other = [...pressed].find(([id]) => id !== event.pointerId)?.[1];
    pressed.set(event.pointerId, now);
    if (travelled <= CLICK_SLACK) return;
    on.hover(undefined);
    if (other)
      on.zoom(distance(now, other) / (distance(before, other) || 1), between(now, other, 0.5));
    else on.pan({ x: now.x - before.x, y: now.y - before.y });
  });
  listen("pointerup", (event) => pressed.delete(event.pointerId));
  listen("click", (event) => {
    // The second click of a double click would land on a box that the first has moved there.
    if (travelled <= CLICK_SLACK && event.detail < 2) on.click(place(event));
  });
  listen("pointercancel", (event) => pressed.delete(event.pointerId));
  listen("pointerleave", () => on.hover(undefined));
  listen("wheel", (event) => {
    on.hover(undefined);
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.ctrlKey || event.metaKey) {
      // A touchpad's pinch comes in small steps, a mouse's wheel in large ones.
      const step = Math.max(-25, Math.min(25, event.deltaY * pixels));
      on.zoom(Math.exp(-step / 100), place(event));
    } else if (element.closest(".graphlens-fills, :fullscreen")) {
      on.pan({ x: -event.deltaX * pixels, y: -event.deltaY * pixels });
    } else {
      return; // The plain wheel scrolls the notebook.
    }
    event.preventDefault();
    event.stopPropagation();
  });

  const keys: Record<string, () => void> = {
    ArrowLeft: () => on.pan({ x: PAN_STEP, y: 0 }),
    ArrowRight: () => on.pan({ x: -PAN_STEP, y: 0 }),
    ArrowUp: () => on.pan({ x: 0, y: PAN_STEP }),
    ArrowDown: () => on.pan({ x: 0, y: -PAN_STEP }),
    "+": () => on.zoom(ZOOM_STEP),
    "=": () => on.zoom(ZOOM_STEP),
    "-": () => on.zoom(1 / ZOOM_STEP),
    "0": () => on.fit(),
  };
  listen("keydown", (event) => {
    const act = keys[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  });
}
