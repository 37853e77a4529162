// Builds the boxes of one graph. A function is stored once, so its boxes are made when it opens.

import type { Diagram, Edge, Graph, Item, Row, Subgraph } from "../protocol/graph.ts";
import { at } from "../protocol/graph.ts";
import type { LayerFacts, Mode } from "../protocol/schema.ts";
import { PATH_SEPARATOR } from "../protocol/schema.ts";
import { readingOf } from "./metric-text.ts";

/** One subgraph's boxes, at one place in the graph. */
export interface Instance {
  subgraph: Subgraph;
  diagram: Diagram;
  prefix: string;
  boxes: Box[];
  byId: Map<string, Box>;
  /** Each edge under the innermost box that holds both its ends: it shows only if that is open. */
  edges: Map<Box, Edge[]>;
}

const NONE: Box[] = [];

export class Box {
  /** For an op, its path. */
  readonly id: string;
  readonly depth: number;
  readonly row: Row | undefined;
  /** In a run of unrolled steps or among folded copies, the one that is shown. */
  step = 0;
  #members = NONE;
  #inner: Instance | undefined;
  #loops: number | undefined;

  constructor(
    readonly tree: Tree,
    readonly item: Item,
    readonly parent: Box | null,
    readonly home: Instance | null,
  ) {
    this.id = (home?.prefix ?? "") + item.id;
    this.depth = parent ? parent.depth + 1 : 0;
    this.row = item.row === undefined ? undefined : home?.subgraph.rows[item.row];
    if (!parent) return;
    if (parent.#members === NONE) parent.#members = [];
    parent.#members.push(this);
  }

  /** The subgraph that opens inside this op; the root has the main subgraph. */
  get innerSubgraph(): number | undefined {
    return this.parent ? this.row?.op?.subgraph : this.tree.graph.roots[this.tree.mode];
  }

  /** The boxes inside this op. Also undefined until its subgraph has arrived from the kernel. */
  get inner(): Instance | undefined {
    if (this.innerSubgraph !== undefined) this.#inner ??= this.#instantiate(this.innerSubgraph);
    return this.#inner;
  }

  /** How often it ran, if a run of the graph has counted that. */
  get count(): string | undefined {
    return this.tree.graph.overlay.get(this.id);
  }

  /** The text after its title: its run count, and its value of the chosen metric. */
  get overlay(): string | undefined {
    if (!this.tree.graph.colouring) return this.count;
    return [this.count, readingOf(this)].filter(Boolean).join(" · ");
  }

  get isMissing(): boolean {
    return !this.#inner && this.innerSubgraph !== undefined && !this.#contents(this.innerSubgraph);
  }

  get canOpen(): boolean {
    return this.innerSubgraph !== undefined || this.#members.length > 0;
  }

  /** Whether edges enter and leave it through inputs and outputs of its own. */
  get hasEnds(): boolean {
    return this.parent !== null && (this.innerSubgraph !== undefined || Boolean(this.item.steps));
  }

  /** How many steps or copies it has, of which one is shown. */
  get choices(): number {
    return this.item.steps ?? this.item.copies ?? 0;
  }

  get layer(): LayerFacts | undefined {
    return this.tree.graph.layers[(this.item.layer ?? 0) - 1];
  }

  /** Its children in every step and copy. */
  get members(): Box[] {
    void this.inner;
    return this.#members;
  }

  get children(): Box[] {
    if (!this.choices) return this.members;
    return this.members.filter(({ item }) => (item.step ?? this.step) === this.step);
  }

  /** Outermost first, without this box. */
  get ancestors(): Box[] {
    const found = [];
    for (let box = this.parent; box; box = box.parent) found.push(box);
    return found.reverse();
  }

  contains(other: Box): boolean {
    for (let box: Box | null = other; box; box = box.parent) if (box === this) return true;
    return false;
  }

  /** The loops in this box at any depth, not counting itself. */
  get loopsInside(): number {
    if (this.innerSubgraph !== undefined)
      return at(this.tree.graph.subgraphs, this.innerSubgraph).loops;
    this.#loops ??= (this.item.copies ? this.members : this.children).reduce(
      (count, each) => count + Number(each.item.kind === "loop") + each.loopsInside,
      0,
    );
    return this.#loops;
  }

  #contents(number: number): Pick<Instance, "subgraph" | "diagram" | "prefix"> | undefined {
    const { subgraphs } = this.tree.graph;
    let subgraph = at(subgraphs, number);
    let prefix = this.parent ? this.id + PATH_SEPARATOR : "";
    for (const index of this.item.through ?? []) {
      const call = subgraph.rows[index];
      if (!call) return undefined;
      prefix += call.id + PATH_SEPARATOR;
      subgraph = at(subgraphs, call.op?.subgraph ?? -1);
    }
    const diagram = subgraph[this.tree.mode];
    return diagram && { subgraph, diagram, prefix };
  }

  #instantiate(number: number): Instance | undefined {
    const contents = this.#contents(number);
    if (!contents) return undefined;
    const instance: Instance = { ...contents, boxes: [], byId: new Map(), edges: new Map() };
    const { boxes, byId, edges } = instance;
    for (const item of contents.diagram.items) {
      const box = new Box(this.tree, item, boxes[item.parent] ?? this, instance);
      boxes.push(box);
      byId.set(item.id, box);
    }
    for (const edge of contents.diagram.edges) {
      let [one, other] = [at(boxes, edge[0]).parent as Box, at(boxes, edge[2]).parent as Box];
      while (one !== other) {
        if (one.depth > other.depth) one = one.parent as Box;
        else other = other.parent as Box;
      }
      const known = edges.get(one);
      if (known) known.push(edge);
      else edges.set(one, [edge]);
    }
    return instance;
  }
}

export class Tree {
  readonly root: Box;

  constructor(
    readonly graph: Graph,
    readonly mode: Mode,
  ) {
    this.root = new Box(this, { id: "", kind: "scope", parent: -1 }, null, null);
  }

  find(id: string): Box | undefined {
    let instance = this.root.inner;
    while (instance && id.startsWith(instance.prefix)) {
      const parts = id.slice(instance.prefix.length).split(PATH_SEPARATOR);
      const { byId }: Instance = instance;
      const named = parts.map((_, end) => byId.get(parts.slice(0, end + 1).join(PATH_SEPARATOR)));
      if (named.at(-1)) return named.at(-1);
      instance = named.find((box) => box?.innerSubgraph !== undefined)?.inner;
    }
    return undefined;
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

/** The boxes in view below `from`, parents first. */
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

/** The last part of an op's name. */
export function ownName({ id, op }: Row): string {
  return op ? id.replace(/^.*(\/| > )/, "") : "";
}
