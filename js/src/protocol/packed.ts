// Turns the tables that graphlens/viewer/tables.py writes into a graph, one part at a time.

import type { Diagram, Edge, Graph, Item, Row, Subgraph } from "./graph.ts";
import { at } from "./graph.ts";
import type { Line, PackedRow, Start, Tables } from "./schema.ts";
import { VERSION } from "./schema.ts";

const LONGEST_TURN_MS = 30;

export async function startOf(text: string): Promise<Graph> {
  const [first = "", ...lines] = text.split("\n");
  const start: Start = JSON.parse(first);
  if (start.version !== VERSION)
    throw new Error("Reload the page: its viewer is of another version.");
  const graph: Graph = {
    compared: start.compared,
    roots: start.roots,
    layers: start.layers,
    subgraphs: start.subgraphs.map((subgraph) => ({ ...subgraph, rows: [] })),
    sources: [],
    overlay: new Map(),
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
    const subgraph = at(graph.subgraphs, line[0]);
    if (line[1] === "rows") subgraph.rows.push(...line[2].map((row) => rowOf(row, tables)));
    else subgraph[line[1]] = diagramOf(subgraph, line[2], line[3], tables);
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
  subgraph: Subgraph,
  flat: (string | number)[],
  ends: number[],
  tables: Tables,
): Diagram {
  const items: Item[] = [];
  for (let index = 0; index < flat.length; index += 4) {
    const own = flat[index] as string | number;
    const [parent, look, step] = flat.slice(index + 1, index + 4) as [number, number, number];
    const place = {
      id: typeof own === "string" ? own : at(subgraph.rows, own).id,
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
