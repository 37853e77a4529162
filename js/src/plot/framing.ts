// Where the camera goes when the picture changes.

import { changeBounds, loopBounds } from "../layout/first-view.ts";
import type { Rect, Size } from "../layout/geometry.ts";
import { boundsOf, grown, holds } from "../layout/geometry.ts";
import type { Scene } from "../layout/scene.ts";
import type { Box } from "../visible/tree.ts";
import type { Camera } from "./camera.ts";
import {
  centred,
  including,
  LEGIBLE_SCALE,
  panned,
  scaleToFit,
  viewport,
  within,
} from "./camera.ts";

const BREADCRUMBS_HEIGHT = 28;
const READING_SCALE = 0.85;
const COMFORTABLE_SCALE = 0.62;
const LEAST_OVERVIEW_SCALE = 0.36;
const LEAST_WHOLE_SCALE = 0.06;
// Room for the ops just above and below a box, which show what it is wired to.
const SURROUNDINGS = { above: 48, below: 14 };

/** The whole picture if it can be read; else its changes or its loops; else its beginning. */
export function firstCamera(scene: Scene, screen: Size): Camera {
  const whole = scaleToFit(scene.bounds, screen);
  if (scene.view.root.parent) {
    const below = { ...screen, height: screen.height - BREADCRUMBS_HEIGHT };
    const camera = centred(scene.bounds, below);
    if (camera.scale >= LEAST_WHOLE_SCALE) return panned(camera, { x: 0, y: BREADCRUMBS_HEIGHT });
  }
  if (whole >= COMFORTABLE_SCALE) return centred(scene.bounds, screen);
  const loops = changeBounds(scene) ?? loopBounds(scene);
  if (loops && scaleToFit(loops, screen) >= LEAST_OVERVIEW_SCALE) {
    const scale = Math.max(whole, Math.min(READING_SCALE, scaleToFit(loops, screen)));
    return within(centred(loops, screen, scale), scene.bounds, screen);
  }
  if (whole >= LEGIBLE_SCALE) return centred(scene.bounds, screen);
  const middle = centred(scene.bounds, screen, READING_SCALE);
  const isFlat = scene.bounds.height * READING_SCALE < screen.height / 2;
  if (isFlat) return within({ ...middle, x: -Infinity }, scene.bounds, screen);
  const boxes = [...scene.boxes.values()].filter((placed) => !placed.isOpen);
  const top = topmost(scene, scene.view.root);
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

/** Shows the box whole. A loop or branch around it that was whole stays so, if it stays legible. */
export function afterOpening({ camera, screen, before, after, box }: Change): Camera {
  const wasWhole = (each: Box) => {
    const was = rectOf(before, each.id);
    return was !== undefined && holds(grown(viewport(camera, screen), 1), was);
  };
  const around = box.ancestors.find((each) => {
    const now = after.boxes.get(each);
    const isControl = each.item.kind === "loop" || each.item.kind === "choice";
    return now && isControl && wasWhole(each) && scaleToFit(now, screen) >= LEAST_OVERVIEW_SCALE;
  });
  const target = after.boxes.get(around ?? box) ?? after.bounds;
  const steady = anchored(camera, before, after, box);
  // Whole, a box of thousands of ops would be a grey line; its top says more.
  if (scaleToFit(target, screen) < LEAST_WHOLE_SCALE) {
    return including(steady, grown(topmost(after, box), 2 * SURROUNDINGS.above), screen);
  }
  const { above, below } = SURROUNDINGS;
  const wired = { ...target, y: target.y - above, height: target.height + above + below };
  const shown = scaleToFit(wired, screen) >= COMFORTABLE_SCALE ? wired : target;
  return within(including(steady, shown, screen), after.bounds, screen);
}

/** Takes back the zoom that the open box needed. */
export function afterClosing({ camera, screen, before, after, box }: Change): Camera {
  if (scaleToFit(after.bounds, screen) > camera.scale) return centred(after.bounds, screen);
  const steady = within(anchored(camera, before, after, box), after.bounds, screen);
  return including(steady, after.boxes.get(box) ?? after.bounds, screen);
}

/** Brings a box into sight at a size that can be read, with what is around it if that fits. */
export function afterRevealing({ camera, screen, before, after, box }: Change): Camera {
  const target = after.boxes.get(box) ?? after.bounds;
  let next = anchored(camera, before, after, box);
  if (next.scale < LEGIBLE_SCALE) next = centred(target, screen, READING_SCALE);
  const opened = box.ancestors
    .filter((each) => !before?.view.open.has(each.id))
    .map((each) => after.boxes.get(each))
    .find((rect) => rect && scaleToFit(rect, screen) >= LEGIBLE_SCALE);
  if (!opened && !holds(viewport(next, screen), target)) {
    next = within(centred(target, screen, next.scale), after.bounds, screen);
  }
  const shown = including(next, opened ?? target, screen);
  return before === after ? shown : within(shown, after.bounds, screen);
}
