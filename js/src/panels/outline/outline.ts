// Mirrors the picture as an ARIA tree, for keyboards and screen readers.

import { h } from "../../dom/elements.ts";
import { VirtualList } from "../../dom/virtual-list.ts";
import { at } from "../../protocol/graph.ts";
import { readingOf } from "../../visible/metric-text.ts";
import type { Box, View } from "../../visible/tree.ts";
import { isOpen, nameOf, ownName, visibleBoxes } from "../../visible/tree.ts";

const ROW_HEIGHT = 20;

export interface OutlineActions {
  /** What a click on the box in the picture does. */
  activate(box: Box): void;
  select(box: Box): void;
  focus(box: Box): void;
}

function rowFor(box: Box, position: number, view: View): HTMLElement {
  const { item, row } = box;
  const siblings = box.parent?.children ?? [];
  // An op's own name tells it from the others of its type.
  const own = row && item.kind !== "input" ? ownName(row) : "";
  const role = !row?.op && (item.kind === "input" || item.kind === "output") ? item.kind : "";
  const repeatsLabel = [item.label, item.title].some(
    (each) => each?.toLowerCase() === own.toLowerCase(),
  );
  const className = box.layer?.className;
  const extra = [
    className && !nameOf(box).split(" ").includes(className) && className,
    item.detail,
    !repeatsLabel && own,
    role !== item.title && role,
    item.change === "inside" ? "differs inside" : item.change,
    readingOf(box),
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
      "aria-posinset": position,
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

/** Each box's place among its siblings, from 1. */
function positionsOf(boxes: Box[]): number[] {
  const counts = new Map<Box | null, number>();
  return boxes.map(({ parent }) => {
    const position = (counts.get(parent) ?? 0) + 1;
    counts.set(parent, position);
    return position;
  });
}

export class Outline {
  readonly element = h("div", { role: "tree", "aria-label": "Outline of the graph" });
  readonly #list = new VirtualList(this.element);
  #view: View | undefined;
  #boxes: Box[] = [];
  #marked: HTMLElement | undefined;

  constructor(readonly actions: OutlineActions) {
    this.element.onclick = (event) => {
      const box = this.#boxAt(event.target);
      // The second click of a double click would close what the first has opened.
      if (box && event.detail < 2) actions.activate(box);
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
      const positions = positionsOf(boxes);
      this.#boxes = boxes;
      this.#list.show({
        count: boxes.length,
        usualHeight: ROW_HEIGHT,
        draw: (index) => rowFor(at(boxes, index), at(positions, index), view as View),
      });
    }
    if (this.#marked) Object.assign(this.#marked, { tabIndex: -1, ariaSelected: "false" });
    const chosen = selected ? this.#boxes.indexOf(selected) : -1;
    if (view && selected && chosen >= 0) {
      // Show as much of an open box's contents as fits below it.
      if (isNewView && isOpen(view, selected))
        this.#list.reveal(this.#boxes.indexOf(selected.children.at(-1) ?? selected));
      this.#list.reveal(chosen);
    }
    this.#marked = this.#list.hold(Math.max(chosen, 0));
    if (!this.#marked) return;
    Object.assign(this.#marked, { tabIndex: 0, ariaSelected: String(chosen >= 0) });
    if (hadFocus) this.#marked.focus({ preventScroll: true });
  }

  focus(): void {
    this.#marked?.focus();
  }

  #boxAt(target: EventTarget | null): Box | undefined {
    return this.#boxes[this.#list.indexOf(target)];
  }

  #press(event: KeyboardEvent, box: Box): boolean {
    const boxes = this.#boxes;
    const index = boxes.indexOf(box);
    const page = Math.max(1, Math.floor(this.element.clientHeight / ROW_HEIGHT) - 1);
    const opened = isOpen(this.#view as View, box);
    const go = (other: Box | null | undefined) => {
      if (other && boxes.includes(other)) this.actions.select(other);
    };
    const toggle = () => this.actions.activate(box);
    const keys: Record<string, () => void> = {
      ArrowDown: () => go(boxes[index + 1]),
      ArrowUp: () => go(boxes[index - 1]),
      PageDown: () => go(boxes[index + page] ?? boxes.at(-1)),
      PageUp: () => go(boxes[index - page] ?? boxes[0]),
      Home: () => go(boxes[0]),
      End: () => go(boxes.at(-1)),
      ArrowRight: () => (opened ? go(box.children[0]) : toggle()),
      ArrowLeft: () => (opened ? toggle() : go(box.parent)),
      Enter: () => (event.shiftKey && box.canOpen ? this.actions.focus(box) : toggle()),
      " ": toggle,
    };
    if (event.ctrlKey || event.metaKey || event.altKey) return false;
    keys[event.key]?.();
    return event.key in keys;
  }
}
