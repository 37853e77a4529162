// Converts the open boxes to and from plain data, which survives a reload.

import type { Place } from "../protocol/schema.ts";
import type { Tree, View } from "./tree.ts";
import { visibleBoxes } from "./tree.ts";

type Opened = Pick<Place, "mode" | "root" | "open" | "steps">;

export function placeOf(view: View): Opened {
  const { root } = view;
  const runs = [...root.ancestors, root, ...visibleBoxes(view)].filter((box) => box.step);
  return {
    mode: root.tree.mode,
    root: root.id,
    open: [...view.open],
    steps: Object.fromEntries(runs.map((box) => [box.id, box.step])),
  };
}

/** Restores a view. `tree` must be in the place's mode. Boxes that it lacks are skipped. */
export function viewAt(tree: Tree, place: Opened): View {
  for (const [id, step] of Object.entries(place.steps)) {
    const run = tree.find(id);
    if (run && step < run.choices) run.step = step;
  }
  return { root: tree.find(place.root) ?? tree.root, open: new Set(place.open) };
}
