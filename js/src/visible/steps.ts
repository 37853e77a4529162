// Tracks which step of an unrolled run, or which of several folded copies, is shown.

import type { Box, View } from "./tree.ts";
import { isOpen, visibleBoxes } from "./tree.ts";

/** Makes each unrolled run around a box show the step that holds it. */
export function showStepOf(box: Box): void {
  for (let each = box; each.parent; each = each.parent) {
    each.parent.step = each.item.step ?? each.parent.step;
  }
}

/** Shows another step as the last one was shown, with the same op selected. */
export function withStep(view: View, run: Box, step: number, selected?: Box): [View, Box?] {
  const open = new Set(view.open);
  const children = run.children;
  run.step = step;
  let same = selected && run.contains(selected) ? run : selected;
  const follow = (old: Box[], now: Box[]) => {
    old.forEach((box, index) => {
      const other = now[index];
      if (!other || other.item.kind !== box.item.kind) return;
      if (box === selected) same = other;
      if (isOpen(view, box)) open.add(other.id);
      else open.delete(other.id);
      if (isOpen(view, box)) follow(box.children, other.children);
    });
  };
  follow(children, run.children);
  return [{ root: view.root, open }, same];
}

/** The open run that the step control belongs to: the one around the selection, or the only one. */
export function runInView(view: View, selected: Box | undefined): Box | undefined {
  const runs = [view.root, ...visibleBoxes(view)].filter((box) => box.choices && isOpen(view, box));
  return runs.findLast((run) => selected && run.contains(selected)) ?? runs[0];
}
