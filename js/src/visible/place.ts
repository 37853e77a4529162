// What is open, as plain data that outlives the page.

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

/** `tree` is that of the place's mode. A box that it lacks is passed over. */
export function viewAt(tree: Tree, place: Opened): View {
  for (const [id, step] of Object.entries(place.steps)) {
    const run = tree.find(id);
    if (run && step < run.choices) run.step = step;
  }
  return { root: tree.find(place.root) ?? tree.root, open: new Set(place.open) };
}
