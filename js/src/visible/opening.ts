// Decides which boxes open along with one that the user opens.

import type { Box, View } from "./tree.ts";
import { isOpen, visibleBoxes } from "./tree.ts";

const MOST_BOXES_AT_ONCE = 60;
const MOST_CONTAINERS = 2;

/** True for a scope, call or branch body. These can open by themselves; a loop needs a click. */
export function isContainer({ item, canOpen, isMissing }: Box): boolean {
  return canOpen && !item.small && !isMissing && ["scope", "section", "call"].includes(item.kind);
}

export function closedContainers(view: View, within: Box = view.root): Box[] {
  return visibleBoxes(view, within).filter((box) => isContainer(box) && !isOpen(view, box));
}

export function withOpened(view: View, boxes: Box[]): View {
  return { root: view.root, open: new Set([...view.open, ...boxes.map((box) => box.id)]) };
}

/** Returns the closed container that is the only content of `box`, if there is one. */
export function soleContainer(view: View, box: Box): Box | undefined {
  // A GraphDef ends in an Identity where a function has an output.
  const work = box.children.filter(
    ({ item }) => item.kind !== "input" && item.kind !== "output" && item.label !== "Identity",
  );
  return work.length === 1 ? closedContainers(view, box)[0] : undefined;
}

/** Opens a box, and with it a loop's cell, a conditional's branches or an only child. */
export function openWithContents(view: View, box: Box, closedByUser: ReadonlySet<string>): View {
  let opened = withOpened(view, [box]);
  const pending = [box];
  for (const each of pending) {
    const inside = each.children.filter((child) => isContainer(child));
    const sole = soleContainer({ ...opened, open: new Set([each.id]), root: each }, each);
    const isBody = box.hasEnds && inside.length <= MOST_CONTAINERS;
    const next = inside.filter(
      (child) =>
        !closedByUser.has(child.id) &&
        (child === sole || child.item.kind === "section" || (isBody && !isLayerOfMany(child))),
    );
    const deeper = withOpened(opened, next);
    if (visibleBoxes(deeper, box).length > MOST_BOXES_AT_ONCE) continue;
    opened = deeper;
    pending.push(...next);
  }
  return opened;
}

function isLayerOfMany({ item, layer }: Box): boolean {
  return Boolean(item.role || layer?.sublayers.length);
}
