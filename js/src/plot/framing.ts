// Decides where the camera goes when the picture changes.

import { changeBounds, loopBounds } from "../layout/first-view.ts";
import type { Rect, Size } from "../layout/geometry.ts";
import { boundsOf, grown, holds } from "../layout/geometry.ts";
import type { Scene } from "../layout/scene.ts";
import { BAR_HEIGHT, READABLE_SCALE } from "../layout/text.ts";
import type { Box } from "../visible/tree.ts";
import type { Camera } from "./camera.ts";
import { centred, including, scaleToFit, viewport, within } from "./camera.ts";

const READING_SCALE = 0.85;
// A loop is read as a whole, and at this scale its titles are still enlarged to 9 px.
const LEAST_LOOP_SCALE = 0.58;
const LEAST_WHOLE_SCALE = 0.7;
// Space for the ops just above and below a box, which show what it is wired to.
const SURROUNDINGS = { above: 48, below: 14 };

const isControl = ({ item }: Box) => item.kind === "loop" || item.kind === "choice";

/** A stack of layers can be read from its top; control flow is worth seeing whole. */
function leastScaleFor(box: Box): number {
  const hasLayers = box.children.filter((child) => child.layer || child.item.role).length > 1;
  const isGradient = box.ancestors.some(({ item }) => item.role === "gradients");
  return isControl(box) && !hasLayers && !isGradient ? LEAST_LOOP_SCALE : READABLE_SCALE;
}

/** Frames the whole picture if it is readable; else its changes or loops; else its beginning. */
export function firstCamera(scene: Scene, screen: Size): Camera {
  const whole = scaleToFit(scene.bounds, screen);
  const least = Math.min(LEAST_WHOLE_SCALE, leastScaleFor(scene.view.root));
  if (whole >= least) return centred(scene.bounds, screen);
  const wanted = changeBounds(scene) ?? (scene.view.root.parent ? undefined : loopBounds(scene));
  if (wanted && scaleToFit(wanted, screen) >= LEAST_WHOLE_SCALE) {
    const scale = Math.min(READING_SCALE, scaleToFit(wanted, screen));
    return within(centred(wanted, screen, scale), scene.bounds, screen);
  }
  const middle = centred(scene.bounds, screen, READING_SCALE);
  const isFlat = scene.bounds.height * READING_SCALE < screen.height / 2;
  const boxes = [...scene.boxes.values()].filter((placed) => !placed.isOpen);
  const top = topmost(scene, scene.view.root);
  if (isFlat) {
    const { x } = centred(top, screen, READING_SCALE);
    return within({ ...middle, x }, scene.bounds, screen);
  }
  const opening = boundsOf(boxes.filter((each) => each.y < top.y + screen.height));
  const start = opening.width * READING_SCALE <= screen.width ? opening : top;
  return within({ ...centred(start, screen, READING_SCALE), y: -10 }, scene.bounds, screen);
}

function topmost(scene: Scene, around: Box): Rect {
  const inside = [...scene.boxes.values()].filter(
    (each) => !each.isOpen && around.contains(each.box),
  );
  return inside.reduce<Rect>((a, b) => (b.y < a.y ? b : a), inside[0] ?? scene.bounds);
}

function rectOf(scene: Scene | undefined, id: string): Rect | undefined {
  for (const placed of scene?.boxes.values() ?? []) if (placed.box.id === id) return placed;
  return undefined;
}

/** Keeps the top of `box` where it was on screen. */
function anchored(camera: Camera, before: Scene | undefined, after: Scene, box: Box): Camera {
  for (const each of [box, ...box.ancestors.reverse()]) {
    const [was, now] = [rectOf(before, each.id), rectOf(after, each.id)];
    if (was && now) {
      const x = camera.x + now.x + now.width / 2 - (was.x + was.width / 2);
      return { scale: camera.scale, x, y: camera.y + now.y - was.y };
    }
  }
  return camera;
}

export interface Change {
  camera: Camera;
  screen: Size;
  before: Scene | undefined;
  after: Scene;
  box: Box;
}

/** Shows the box whole, or else its start, at a size that can be read. */
export function afterOpening({ camera, screen, before, after, box }: Change): Camera {
  if (scaleToFit(after.bounds, screen) >= Math.max(READABLE_SCALE, camera.scale * 0.75)) {
    const steady = including(anchored(camera, before, after, box), after.bounds, screen);
    if (steady.scale >= READABLE_SCALE) return steady;
  }
  const wasWhole = (each: Box) => {
    const was = rectOf(before, each.id);
    return was !== undefined && holds(grown(viewport(camera, screen), 1), was);
  };
  const fits = (each: Box) => {
    const now = after.boxes.get(each);
    return now !== undefined && scaleToFit(now, screen) >= leastScaleFor(each);
  };
  // A loop or branch around it that was fully visible stays visible, if it can be read.
  const around = box.ancestors.find((each) => isControl(each) && wasWhole(each) && fits(each));
  const target = after.boxes.get(around ?? box) ?? after.bounds;
  let steady = anchored(camera, before, after, box);
  if (steady.scale < READABLE_SCALE) steady = centred(target, screen, READING_SCALE);
  const { above, below } = SURROUNDINGS;
  if (!fits(around ?? box)) {
    const isNarrow = (target.width + 20) * READABLE_SCALE <= screen.width;
    const scale = isNarrow
      ? Math.min(READING_SCALE, screen.width / (target.width + 20))
      : READING_SCALE;
    const { x } = centred(isNarrow ? target : topmost(after, box), screen, scale);
    return within({ scale, x, y: target.y - above }, after.bounds, screen);
  }
  const wired = { ...target, y: target.y - above, height: target.height + above + below };
  const shown = scaleToFit(wired, screen) >= READABLE_SCALE ? wired : target;
  return within(including(steady, shown, screen), after.bounds, screen);
}

/** The boxes have changed their sizes. Keeps a whole picture whole, or else its middle in view. */
export function afterResizing(camera: Camera, screen: Size, before: Scene, after: Scene): Camera {
  const seen = viewport(camera, screen);
  if (holds(grown(seen, BAR_HEIGHT), before.bounds)) return firstCamera(after, screen);
  const x = ((seen.x + seen.width / 2) * after.bounds.width) / before.bounds.width;
  const y = (seen.y * after.bounds.height) / before.bounds.height;
  return within({ scale: camera.scale, x: x - seen.width / 2, y }, after.bounds, screen);
}

/** Undoes the zoom that the open box needed. */
export function afterClosing({ camera, screen, before, after, box }: Change): Camera {
  if (scaleToFit(after.bounds, screen) > camera.scale) return centred(after.bounds, screen);
  const steady = within(anchored(camera, before, after, box), after.bounds, screen);
  return including(steady, after.boxes.get(box) ?? after.bounds, screen);
}

/** Brings a box into view at a size that can be read, with what is around it if that fits. */
export function afterRevealing({ camera, screen, before, after, box }: Change): Camera {
  const placed = after.boxes.get(box) ?? after.bounds;
  // If an open box is too large to read whole, show its start.
  const { width, height } = viewport({ x: 0, y: 0, scale: READING_SCALE }, screen);
  const start = {
    ...placed,
    width: Math.min(placed.width, width),
    height: Math.min(placed.height, height),
  };
  const target = scaleToFit(placed, screen) >= leastScaleFor(box) ? placed : start;
  let next = anchored(camera, before, after, box);
  if (next.scale < LEAST_LOOP_SCALE) next = centred(target, screen, READING_SCALE);
  const opened = box.ancestors
    .filter((each) => !before?.view.open.has(each.id))
    .map((each) => after.boxes.get(each))
    .find((each) => each && scaleToFit(each, screen) >= leastScaleFor(each.box));
  if (!opened && !holds(viewport(next, screen), target)) {
    next = within(centred(target, screen, next.scale), after.bounds, screen);
  }
  const shown = including(next, opened ?? target, screen);
  return before === after ? shown : within(shown, after.bounds, screen);
}
