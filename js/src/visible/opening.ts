// Which boxes open along with one that the user opens.

import type { Box, View } from "./tree.ts";
import { isOpen, visibleBoxes } from "./tree.ts";

const MOST_BOXES_AT_ONCE = 60;

/** Loops and branches wait for a click. Scopes, calls and branch bodies are only wrapping. */
export function isWrapping({ item, canOpen, isMissing }: Box): boolean {
  return canOpen && !item.small && !isMissing && ["scope", "section", "call"].includes(item.kind);
}

export function closedWrappings(view: View, within: Box = view.root): Box[] {
  return visibleBoxes(view, within).filter((box) => isWrapping(box) && !isOpen(view, box));
}

export function withOpened(view: View, boxes: Box[]): View {
  return { root: view.root, open: new Set([...view.open, ...boxes.map((box) => box.id)]) };
}

/** Opens a box, then its wrappings a level at a time while they stay few. */
export function openWithContents(view: View, box: Box, closedByUser: ReadonlySet<string>): View {
  let opened = withOpened(view, [box]);
  for (;;) {
    const next = closedWrappings(opened, box).filter((each) => !closedByUser.has(each.id));
    const deeper = withOpened(opened, next);
    if (!next.length || visibleBoxes(deeper, box).length > MOST_BOXES_AT_ONCE) return opened;
    opened = deeper;
  }
}
