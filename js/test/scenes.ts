// Lays out a graph in seeded random states and prints the geometry, for tests/viewer/test_layout.py.

import { readFileSync } from "node:fs";
import { sample } from "../src/layout/geometry.ts";
import { runDot } from "../src/layout/graphviz.ts";
import { layOut } from "../src/layout/scene.ts";
import { cachedSolver } from "../src/layout/solver.ts";
import { addPart, startOf } from "../src/protocol/packed.ts";
import { visibleEdges } from "../src/visible/edges.ts";
import { Tree, visibleBoxes } from "../src/visible/tree.ts";

const { parts, seed, states } = JSON.parse(readFileSync(0, "utf8"));
const graph = await startOf(parts[0]);
for (const part of parts.slice(1)) await addPart(graph, part);
const MOST_BOXES = 500;

let state = seed + 1;
function random() {
  state = (state * 48271) % 2147483647;
  return state / 2147483647;
}

let failures = 0;
const measure = (text, size) => text.length * size * 0.6;
const withDot = cachedSolver((source) =>
  runDot(source).catch((error) => {
    failures++;
    throw error;
  }),
);
const withoutDot = cachedSolver(() => Promise.reject(new Error("dot is off")));

const scenes = [];
for (const { mode, share, usesDot, isFocused } of states) {
  const open = new Set();
  const view = { root: new Tree(graph, mode).root, open };
  const pending = [...view.root.children];
  for (const box of pending) {
    if (!box.canOpen || random() >= share || pending.length > MOST_BOXES) continue;
    open.add(box.id);
    box.step = Math.floor(random() * (box.item.steps ?? 0));
    pending.push(...box.children);
  }
  const opened = pending.filter((box) => open.has(box.id));
  if (isFocused) view.root = opened[Math.floor(random() * opened.length)] ?? view.root;
  const scene = await layOut(view, { solve: usesDot ? withDot : withoutDot, measure });
  const edges = new Map(scene.legs.flatMap(({ leg }) => leg.edges.map((edge) => [edge, []])));
  for (const { leg, curve, isAside } of scene.legs) {
    const parent = (leg.tail.child ?? leg.head.child).parent.id;
    for (const edge of leg.edges)
      edges.get(edge).push({ points: sample(curve, 20), parent, isAside });
  }
  scenes.push({
    expected: { boxes: visibleBoxes(view).map((box) => box.id), edges: visibleEdges(view).length },
    boxes: [...scene.boxes.values()].map(({ box, x, y, width, height }) => ({
      id: box.id,
      parent: box.parent.id,
      rect: [x, y, x + width, y + height],
    })),
    edges: [...edges].map(([{ from, to }, legs]) => ({ from: from.id, to: to.id, legs })),
    root: view.root.id,
  });
}
console.log(JSON.stringify({ scenes, failures }));
