// The boxes of one graph. A function is stored once, so its boxes are made when it is opened.

import type { Diagram, Graph, Item, Level, Mode, Row } from "../schema.ts";
import { at, PATH_SEPARATOR } from "../schema.ts";

/** One level's boxes, at one place in the graph. */
export interface Instance {
  level: Level;
  diagram: Diagram;
  prefix: string;
  boxes: Box[];
  byId: Map<string, Box>;
}

export class Box {
  /** For an op, its path. */
  readonly id: string;
  readonly depth: number;
  readonly row: Row | undefined;
  readonly members: Box[] = [];
  #inner: Instance | undefined;

  constructor(
    readonly tree: Tree,
    readonly item: Item,
    readonly parent: Box | null,
    readonly home: Instance | null,
  ) {
    this.id = (home?.prefix ?? "") + item.id;
    this.depth = parent ? parent.depth + 1 : 0;
    this.row = item.row === undefined ? undefined : home?.level.rows[item.row];
  }

  /** The level that opens inside this op; the root has the main level. */
  get innerLevel(): number | undefined {
    return this.parent ? this.row?.op?.level : this.tree.graph.roots[this.tree.mode];
  }

  get inner(): Instance | undefined {
    if (this.innerLevel !== undefined) this.#inner ??= this.#instantiate(this.innerLevel);
    return this.#inner;
  }

  get canOpen(): boolean {
    return this.innerLevel !== undefined || this.members.length > 0;
  }

  get children(): Box[] {
    void this.inner;
    return this.members;
  }

  /** Outermost first, without this box. */
  get ancestors(): Box[] {
    return this.parent ? [...this.parent.ancestors, this.parent] : [];
  }

  contains(other: Box): boolean {
    for (let box: Box | null = other; box; box = box.parent) if (box === this) return true;
    return false;
  }

  /** The loops in this box, not counting itself or loops within loops. */
  get loopsInside(): number {
    if (this.innerLevel !== undefined) return this.tree.loopsIn(this.innerLevel);
    return this.members.reduce(
      (n, each) => n + (each.item.kind === "loop" ? 1 : each.loopsInside),
      0,
    );
  }

  #instantiate(number: number): Instance {
    const { levels } = this.tree.graph;
    let level = at(levels, number);
    let prefix = this.parent ? this.id + PATH_SEPARATOR : "";
    for (const index of this.item.through ?? []) {
      const call = at(level.rows, index);
      prefix += call.id + PATH_SEPARATOR;
      level = at(levels, call.op?.level ?? -1);
    }
    const diagram = level[this.tree.mode];
    const instance: Instance = { level, diagram, prefix, boxes: [], byId: new Map() };
    for (const item of diagram.items) {
      const parent = instance.byId.get(item.parent ?? "") ?? this;
      const box = new Box(this.tree, item, parent, instance);
      parent.members.push(box);
      instance.boxes.push(box);
      instance.byId.set(item.id, box);
    }
    return instance;
  }
}

export class Tree {
  readonly root: Box;
  readonly #loops = new Map<number, number>();

  constructor(
    readonly graph: Graph,
    readonly mode: Mode,
  ) {
    this.root = new Box(this, { id: "", kind: "scope" }, null, null);
  }

  find(id: string): Box | undefined {
    let instance = this.root.inner;
    while (instance && id.startsWith(instance.prefix)) {
      const exact = instance.byId.get(id.slice(instance.prefix.length));
      if (exact) return exact;
      const caller = (box: Box) =>
        box.innerLevel !== undefined && id.startsWith(box.id + PATH_SEPARATOR);
      instance = instance.boxes.find(caller)?.inner;
    }
    return undefined;
  }

  loopsIn(number: number): number {
    let count = this.#loops.get(number);
    if (count === undefined) {
      const level = at(this.graph.levels, number);
      count = 0;
      for (const item of level[this.mode].items) {
        const inner = level.rows[item.row ?? -1]?.op?.level;
        if (inner !== undefined) count += item.kind === "loop" ? 1 : this.loopsIn(inner);
      }
      this.#loops.set(number, count);
    }
    return count;
  }
}

/** What is in view: one box, and within it the boxes that are open. */
export interface View {
  root: Box;
  open: ReadonlySet<string>;
}

export function isOpen(view: View, box: Box): boolean {
  return box === view.root || (view.open.has(box.id) && box.canOpen);
}

/** The boxes in sight below `from`, parents first. */
export function visibleBoxes(view: View, from: Box = view.root, found: Box[] = []): Box[] {
  for (const box of from.children) {
    found.push(box);
    if (isOpen(view, box)) visibleBoxes(view, box, found);
  }
  return found;
}

/** A box's first line as plain text. */
export function nameOf({ item }: Box): string {
  return [item.title, item.label].filter(Boolean).join(item.assigned ? " = " : " ");
}
