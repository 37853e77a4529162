// Chooses what is open at first: the way to the loops, then as much as stays whole and readable.

import { closedContainers, soleContainer, withOpened } from "../visible/opening.ts";
import { runInView } from "../visible/steps.ts";
import type { Box, View } from "../visible/tree.ts";
import { isOpen, visibleBoxes } from "../visible/tree.ts";
import type { Tools } from "./block.ts";
import type { Rect, Size } from "./geometry.ts";
import { boundsOf, grown } from "./geometry.ts";
import type { Scene } from "./scene.ts";
import { layOut } from "./scene.ts";
import { BAR_HEIGHT, READABLE_SCALE } from "./text.ts";

const COMFORTABLE_SCALE = 1.05;
// A loop is worth a closer look than the rest, and small text is enlarged where it has space.
const LEAST_SCALE_FOR_LOOPS = 0.7;
const MARGIN = 10;
const MOST_BOXES = 120;
const TRAINING = ["loss", "gradients", "optimizer", "metrics"];

/** Returns a view in which only boxes without siblings are open. */
export function closedView(root: Box): View {
  let view: View = { root, open: new Set() };
  for (let only = soleContainer(view, root); only; only = soleContainer(view, only)) {
    view = withOpened(view, [only]);
  }
  return view;
}

/** Lays out the first view. `screen` does not include the bar under the picture. */
export async function firstScene(root: Box, screen: Size, tools: Tools): Promise<Scene> {
  let scene = await layOut(closedView(root), tools);

  async function open(boxes: Box[], leastScale: number): Promise<boolean> {
    let next = withOpened(scene.view, boxes);
    next = withOpened(
      next,
      boxes.flatMap((box) => soleContainer(next, box) ?? []),
    );
    if (!boxes.length || visibleBoxes(next).length > MOST_BOXES) return false;
    const tried = await layOut(next, tools);
    const { width, height } = grown(tried.bounds, MARGIN);
    const space = screen.height - (runInView(next, undefined) ? BAR_HEIGHT : 0);
    if (Math.min(screen.width / width, space / height) < leastScale) return false;
    scene = tried;
    return true;
  }

  const towardChanges = () =>
    visibleBoxes(scene.view).filter(
      (box) => !isOpen(scene.view, box) && box.children.some((child) => child.item.change),
    );
  if (root.tree.graph.compared) {
    while (await open(towardChanges(), 0));
    return scene;
  }
  const closed = () =>
    closedContainers(scene.view).filter(({ item }) => !TRAINING.includes(item.role ?? ""));
  const isTraining = visibleBoxes(scene.view).some(({ item }) => item.role === "gradients");
  const forLoops = isTraining ? READABLE_SCALE : LEAST_SCALE_FOR_LOOPS;
  const holdsLayers = (box: Box) => Boolean(box.item.role || box.layer?.sublayers.length);
  const isModelPart = (box: Box) => holdsLayers(box) && box.item.role !== "statement";
  const towardLoops = () => closed().filter((box) => box.loopsInside);
  while (await open(towardLoops(), forLoops));
  // Where not all loops fit, the first one may.
  const isLoopVisible = () => visibleBoxes(scene.view).some(({ item }) => item.kind === "loop");
  while (!isLoopVisible() && (await open(towardLoops().slice(0, 1), forLoops)));
  // As in a paper's figure, open one of several identical blocks, but no layer's own ops.
  while (
    await open(
      closed().filter((box) => box.item.copies),
      READABLE_SCALE,
    )
  );
  const isWholeModel = (box: Box) =>
    !box.item.role && box.children.some((each) => each.item.role) && !isTraining;
  await open(closed().filter(isWholeModel), READABLE_SCALE);
  const isNested = (box: Box) =>
    isModelPart(box) && box.children.some((each) => each.layer || each.item.role);
  while (await open(closed().filter(isNested), 0.85));
  if (!root.tree.graph.layers.length) while (await open(closed(), COMFORTABLE_SCALE));
  return scene;
}

/** The part of the picture that holds its loops, and the closed boxes that hide others. */
export function loopBounds(scene: Scene): Rect | undefined {
  const loops = [...scene.boxes.values()].filter(
    ({ box, isOpen }) => box.item.kind === "loop" || (!isOpen && box.loopsInside),
  );
  return loops.length ? grown(boundsOf(loops), 60) : undefined;
}

/** In a comparison, the part of the picture that holds the first few changes. */
export function changeBounds(scene: Scene): Rect | undefined {
  const changes = [...scene.boxes.values()].filter((each) => !each.isOpen && each.box.item.change);
  return changes.length ? grown(boundsOf(changes.slice(0, 6)), 60) : undefined;
}
