// The ARIA tree that mirrors the picture, for keyboards and screen readers.

import type { Box, View } from "../visible/tree.ts";
import { isOpen, nameOf, visibleBoxes } from "../visible/tree.ts";
import { fill, h, scrollTo } from "./dom.ts";

export interface OutlineActions {
  /** What a click on the box in the picture does. */
  activate(box: Box): void;
  select(box: Box): void;
  focus(box: Box): void;
}

function rowFor(box: Box, view: View): HTMLElement {
  const { item, row } = box;
  const siblings = box.parent?.children ?? [];
  // An op's own name tells it from the others of its type.
  const own = row?.op && item.kind !== "input" ? item.id.replace(/^.*(\/| > )/, "") : "";
  const role = !row?.op && (item.kind === "input" || item.kind === "output") ? item.kind : "";
  const repeatsLabel = [item.label, item.title].some(
    (each) => each?.toLowerCase() === own.toLowerCase(),
  );
  const extra = [
    item.detail,
    !repeatsLabel && own,
    role !== item.title && role,
    item.change === "inside" ? "differs inside" : item.change,
  ].filter(Boolean);
  const level = box.depth - view.root.depth;
  return h(
    "div",
    {
      class: "entry cut",
      role: "treeitem",
      tabindex: -1,
      "aria-level": level,
      "aria-setsize": siblings.length,
      "aria-expanded": box.canOpen ? isOpen(view, box) : undefined,
      "aria-selected": false,
      "data-path": box.id,
      "data-kind": item.kind,
      "data-change": item.change,
      style: `padding-left:${level * 12 + 6}px`,
    },
    nameOf(box),
    h("span", "faint", ` ${extra.join(" · ")}`),
  );
}

export class Outline {
  readonly element = h("div", { role: "tree", "aria-label": "Outline of the graph" });
  #view: View | undefined;
  #rows = new Map<Box, HTMLElement>();
  #marked: HTMLElement | undefined;

  constructor(readonly actions: OutlineActions) {
    this.element.onclick = (event) => {
      const box = this.#boxAt(event.target);
      if (box) actions.activate(box);
    };
    this.element.onkeydown = (event) => {
      const box = this.#boxAt(event.target);
      if (box && this.#press(event, box)) event.preventDefault();
    };
  }

  show(view: View | undefined, selected: Box | undefined): void {
    const hadFocus = this.element.contains(document.activeElement);
    const isNewView = view !== this.#view;
    if (isNewView) {
      this.#view = view;
      const boxes = view ? visibleBoxes(view) : [];
      this.#rows = new Map(boxes.map((box) => [box, rowFor(box, view as View)]));
      const positions = new Map<Box | null, number>();
      for (const [{ parent }, row] of this.#rows) {
        positions.set(parent, (positions.get(parent) ?? 0) + 1);
        row.ariaPosInSet = String(positions.get(parent));
      }
      fill(this.element, [...this.#rows.values()]);
    }
    if (this.#marked) Object.assign(this.#marked, { tabIndex: -1, ariaSelected: "false" });
    const chosen = selected && this.#rows.get(selected);
    this.#marked = chosen ?? this.#rows.values().next().value;
    if (!this.#marked) return;
    Object.assign(this.#marked, { tabIndex: 0, ariaSelected: String(Boolean(chosen)) });
    if (hadFocus) this.#marked.focus({ preventScroll: true });
    if (!chosen || !view) return;
    // Show as much of an open box's contents as fits below it.
    const lastInside =
      isOpen(view, selected) && this.#rows.get(selected.children.at(-1) ?? selected);
    if (lastInside && isNewView) scrollTo(this.element, lastInside);
    scrollTo(this.element, chosen);
  }

  #boxAt(target: EventTarget | null): Box | undefined {
    const row = (target as Element).closest("[role=treeitem]");
    return [...this.#rows].find(([, each]) => each === row)?.[0];
  }

  #press(event: KeyboardEvent, box: Box): boolean {
    const boxes = [...this.#rows.keys()];
    const index = boxes.indexOf(box);
    const opened = isOpen(this.#view as View, box);
    const go = (other: Box | null | undefined) => {
      if (other && this.#rows.has(other)) this.actions.select(other);
    };
    const toggle = () => this.actions.activate(box);
    const keys: Record<string, () => void> = {
      ArrowDown: () => go(boxes[index + 1]),
      ArrowUp: () => go(boxes[index - 1]),
      Home: () => go(boxes[0]),
      End: () => go(boxes.at(-1)),
      ArrowRight: () => (opened ? go(box.children[0]) : toggle()),
      ArrowLeft: () => (opened ? toggle() : go(box.parent)),
      Enter: () => (event.shiftKey && box.canOpen ? this.actions.focus(box) : toggle()),
      " ": toggle,
    };
    keys[event.key]?.();
    return event.key in keys;
  }
}
