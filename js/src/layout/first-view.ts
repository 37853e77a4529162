// Chooses what is open at first: the way to the loops, then as much as stays legible.

import { closedWrappings, withOpened } from "../visible/opening.ts";
import type { Box, View } from "../visible/tree.ts";
import { isOpen, visibleBoxes } from "../visible/tree.ts";
import type { Tools } from "./block.ts";
import type { Rect, Size } from "./geometry.ts";
import { boundsOf, grown } from "./geometry.ts";
import type { Scene } from "./scene.ts";
import { layOut } from "./scene.ts";

const COMFORTABLE_SCALE = 1.05;
const LEAST_SCALE_FOR_LOOPS = 0.4;
const MOST_BOXES = 120;

export async function firstScene(root: Box, screen: Size, tools: Tools): Promise<Scene> {
  let view: View = { root, open: new Set() };
  for (let only = soleWrapping(view, root); only; only = soleWrapping(view, only)) {
    view = withOpened(view, [only]);
  }
  let scene = await layOut(view, tools);

  async function open(
    boxes: Box[],
    leastScale: number,
    needed: (scene: Scene) => Rect,
  ): Promise<boolean> {
    const next = withOpened(scene.view, boxes);
    if (!boxes.length || visibleBoxes(next).length > MOST_BOXES) return false;
    const tried = await layOut(next, tools);
    const { width, height } = needed(tried);
    if (Math.min(screen.width / width, screen.height / height) < leastScale) return false;
    scene = tried;
    return true;
  }

  const towardChanges = () =>
    visibleBoxes(scene.view).filter(
      (box) => !isOpen(scene.view, box) && box.children.some((child) => child.item.change),
    );
  if (root.tree.graph.compared) {
    while (await open(towardChanges(), 0, (each) => each.bounds));
    return scene;
  }
  const towardLoops = () => closedWrappings(scene.view).filter((box) => box.loopsInside);
  while (
    await open(towardLoops(), LEAST_SCALE_FOR_LOOPS, (each) => loopBounds(each) ?? each.bounds)
  );
  while (await open(closedWrappings(scene.view), COMFORTABLE_SCALE, (each) => each.bounds));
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

function soleWrapping(view: View, box: Box): Box | undefined {
  // A GraphDef ends in an Identity where a function has an output.
  const work = box.children.filter(
    ({ item }) => item.kind !== "input" && item.kind !== "output" && item.label !== "Identity",
  );
  return work.length === 1 ? closedWrappings(view, box)[0] : undefined;
}
