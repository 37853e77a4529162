// Turns the tables that graphlens/view/tables.py writes into a graph, one part at a time.

import type { Diagram, Edge, EdgeKind, Graph, Item, Level, Mode, Op, Row } from "./graph.ts";
import { at, VERSION } from "./graph.ts";

type PackedRow = [
  id: string,
  op: number,
  name: string | 0,
  inputs: Row["inputs"],
  controls: number[],
  labelsAndTypes: (string | number)[],
];

interface Tables {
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

type Line =
  | [level: number, holds: "rows", rows: PackedRow[]]
  | [level: number, mode: Mode, items: (string | number)[], edges: number[]];

const LONGEST_TURN_MS = 30;

export async function startOf(text: string): Promise<Graph> {
  const [first = "", ...lines] = text.split("\n");
  const start: Start = JSON.parse(first);
  if (start.version !== VERSION)
    throw new Error("Reload the page: its viewer is of another version.");
  const graph: Graph = {
    compared: start.compared,
    roots: start.roots,
    levels: start.levels.map((level) => ({ ...level, rows: [] })),
    sources: [],
    missing: start.isWhole ? [] : ["bodies", "full"],
  };
  await addLines(graph, start, lines);
  return graph;
}

export function addPart(graph: Graph, text: string): Promise<void> {
  const [first = "", ...lines] = text.split("\n");
  return addLines(graph, JSON.parse(first), lines);
}

async function addLines(graph: Graph, tables: Tables, lines: string[]): Promise<void> {
  graph.sources = tables.sources;
  let turnStarted = performance.now();
  for (const text of lines) {
    const line: Line = JSON.parse(text);
    const level = at(graph.levels, line[0]);
    if (line[1] === "rows") level.rows.push(...line[2].map((row) => rowOf(row, tables)));
    else level[line[1]] = diagramOf(level, line[2], line[3], tables);
    if (performance.now() - turnStarted < LONGEST_TURN_MS) continue;
    await new Promise((resume) => setTimeout(resume));
    turnStarted = performance.now();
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
