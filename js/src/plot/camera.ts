// Computes which part of the picture is on screen. All functions return a new camera.

import type { Point, Rect, Size } from "../layout/geometry.ts";
import { grown } from "../layout/geometry.ts";

/** `x` and `y` are the picture's point at the top left of the screen. */
export interface Camera extends Point {
  scale: number;
}

const MARGIN = 10;
const LEAST_SCALE = 0.002;
const MOST_SCALE = 4;

export function viewport(camera: Camera, screen: Size): Rect {
  return {
    x: camera.x,
    y: camera.y,
    width: screen.width / camera.scale,
    height: screen.height / camera.scale,
  };
}

export function toPicture(camera: Camera, point: Point): Point {
  return { x: camera.x + point.x / camera.scale, y: camera.y + point.y / camera.scale };
}

export function panned(camera: Camera, by: Point): Camera {
  return { ...camera, x: camera.x - by.x / camera.scale, y: camera.y - by.y / camera.scale };
}

export function zoomed(camera: Camera, factor: number, about: Point): Camera {
  const scale = Math.min(MOST_SCALE, Math.max(LEAST_SCALE, camera.scale * factor));
  const fixed = toPicture(camera, about);
  return { scale, x: fixed.x - about.x / scale, y: fixed.y - about.y / scale };
}

/** The largest scale, up to life size, at which `rect` is whole. */
export function scaleToFit(rect: Rect, screen: Size): number {
  const { width, height } = grown(rect, MARGIN);
  return Math.max(LEAST_SCALE, Math.min(1, screen.width / width, screen.height / height));
}

export function centred(rect: Rect, screen: Size, scale = scaleToFit(rect, screen)): Camera {
  return {
    scale,
    x: rect.x + (rect.width - screen.width / scale) / 2,
    y: rect.y + (rect.height - screen.height / scale) / 2,
  };
}

/** Zooms out and pans no more than is needed to show `rect` whole. */
export function including(camera: Camera, rect: Rect, screen: Size): Camera {
  const wanted = grown(rect, MARGIN);
  const fits = Math.min(screen.width / wanted.width, screen.height / wanted.height);
  const top = {
    x: (rect.x + rect.width / 2 - camera.x) * camera.scale,
    y: (rect.y - camera.y) * camera.scale,
  };
  const next = zoomed(camera, Math.min(1, fits / camera.scale), top);
  const seen = viewport(next, screen);
  return {
    scale: next.scale,
    x: Math.min(wanted.x, Math.max(next.x, wanted.x + wanted.width - seen.width)),
    y: Math.min(wanted.y, Math.max(next.y, wanted.y + wanted.height - seen.height)),
  };
}

/** Pans so that no empty space shows on one side while the picture is cut off on the other. */
export function within(camera: Camera, picture: Rect, screen: Size): Camera {
  const all = grown(picture, MARGIN);
  const seen = viewport(camera, screen);
  const clamp = (value: number, a: number, b: number) =>
    Math.min(Math.max(a, b), Math.max(Math.min(a, b), value));
  return {
    scale: camera.scale,
    x: clamp(camera.x, all.x, all.x + all.width - seen.width),
    y: clamp(camera.y, all.y, all.y + all.height - seen.height),
  };
}
