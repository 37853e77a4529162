// Turns the tables that graphlens/view/tables.py writes into a graph, one part at a time.

import type { Diagram, Edge, EdgeKind, Graph, Item, Level, Mode, Op, Row } from "./schema.ts";
import { at, VERSION } from "./schema.ts";

type PackedRow = [
  id: string,
  op: number,
  name: string | 0,
  inputs: Row["inputs"],
  controls: number[],
  labelsAndTypes: (string | number)[],
];

interface Tables {
  rows: [level: number, rows: PackedRow[]][];
  diagrams: [level: number, mode: Mode, items: (string | number)[], edges: number[]][];
  ops: Omit<Op, "name">[];
  types: string[];
  looks: Omit<Item, "id" | "parent">[];
  styles: [kind: EdgeKind, label: string, hue: number][];
  sources: Graph["sources"];
}

interface Start extends Tables, Pick<Graph, "compared" | "roots"> {
  version: number;
  levels: Pick<Level, "slots" | "caption" | "loops">[];
  isWhole: boolean;
}

export function startOf(start: Start): Graph {
  if (start.version !== VERSION)
    throw new Error("Reload the page: its viewer is of another version.");
  const graph: Graph = {
    compared: start.compared,
    roots: start.roots,
    levels: start.levels.map((level) => ({ ...level, rows: [] })),
    sources: [],
    missing: start.isWhole ? [] : ["bodies", "full"],
  };
  addPart(graph, start);
  return graph;
}

export function addPart(graph: Graph, tables: Tables): void {
  graph.sources = tables.sources;
  for (const [number, rows] of tables.rows) {
    at(graph.levels, number).rows = rows.map((row) => rowOf(row, tables));
  }
  for (const [number, mode, items, edges] of tables.diagrams) {
    const level = at(graph.levels, number);
    level[mode] = diagramOf(level, items, edges, tables);
  }
}

function rowOf([id, op, name, inputs, controls, flat]: PackedRow, tables: Tables): Row {
  const values: Row["values"] = [];
  for (let index = 0; index < flat.length; index += 2) {
    values.push([flat[index] as string, at(tables.types, flat[index + 1] as number)]);
  }
  const own = op < 0 ? undefined : Object.assign({ name: name || id }, at(tables.ops, op));
  return { id, inputs, controls, values, op: own };
}

function diagramOf(
  level: Level,
  flat: (string | number)[],
  ends: number[],
  tables: Tables,
): Diagram {
  const items: Item[] = [];
  for (let index = 0; index < flat.length; index += 4) {
    const own = flat[index] as string | number;
    const [parent, look, step] = flat.slice(index + 1, index + 4) as [number, number, number];
    const place = {
      id: typeof own === "string" ? own : at(level.rows, own).id,
      row: typeof own === "string" ? undefined : own,
      parent,
      step: step < 0 ? undefined : step,
    };
    items.push(Object.assign(place, at(tables.looks, look)));
  }
  const edges: Edge[] = [];
  for (let index = 0; index < ends.length; index += 5) {
    const [kind, label, hue] = at(tables.styles, at(ends, index + 4));
    const part = (offset: number) => at(ends, index + offset);
    edges.push([part(0), part(1), part(2), part(3), kind, label, hue]);
  }
  return { items, edges };
}
