// Defines the picture's colours, light and dark. The panels' own are in app/style.css.

import type { Item } from "../protocol/graph.ts";

export type Theme = "light" | "dark";

export interface Paint {
  fill: string;
  stroke: string;
  isDashed?: boolean;
}

export interface Palette {
  background: string;
  text: string;
  faint: string;
  edge: string;
  accent: string;
  /** Marks an op that a finding is about. */
  alert: string;
  paints: Record<string, Paint>;
  /** One for each value that a loop carries. */
  hues: string[];
  /** From least to most. Text can be read on each. */
  heat: string[];
  changes: Record<Exclude<Item["change"], "" | undefined>, string>;
}

export const CATEGORY_NAMES: Record<string, string> = {
  layer: "MatMul, Conv, lookup",
  activation: "activation",
  math: "arithmetic",
  logic: "comparison",
  shape: "reshaping",
  data: "lists and datasets",
  variable: "variable update",
  loop: "loop",
  choice: "branch",
};

const TINTS: Record<string, [light: string, dark: string]> = {
  layer: ["#2f6fde", "#6ea8ff"],
  activation: ["#e08a00", "#f5b544"],
  math: ["#2a9d6f", "#56c99a"],
  logic: ["#a39400", "#cfc45a"],
  shape: ["#7a8594", "#9aa6b6"],
  data: ["#1a9bb0", "#55c3d6"],
  variable: ["#d0513f", "#f08a7a"],
  loop: ["#7048d6", "#b197fc"],
  choice: ["#b8651b", "#e8a566"],
  scope: ["#5b6b82", "#93a4bd"],
};

const ROLE_PAINTS: Record<string, string> = {
  loss: "math",
  gradients: "activation",
  optimizer: "variable",
  metrics: "data",
};

export function mix(base: string, over: string, share: number): string {
  const channel = (colour: string, index: number) =>
    Number.parseInt(colour.slice(1 + 2 * index, 3 + 2 * index), 16);
  const mixed = [0, 1, 2].map((i) =>
    Math.round(channel(base, i) * (1 - share) + channel(over, i) * share),
  );
  return `#${mixed.map((value) => value.toString(16).padStart(2, "0")).join("")}`;
}

function paints(background: string, side: 0 | 1, share: number): Record<string, Paint> {
  return Object.fromEntries(
    Object.entries(TINTS).map(([name, tints]) => [
      name,
      { fill: mix(background, tints[side], share), stroke: tints[side] },
    ]),
  );
}

export const PALETTES: Record<Theme, Palette> = {
  light: {
    background: "#ffffff",
    text: "#1b2330",
    faint: "#515c6d",
    edge: "#7b8696",
    accent: "#0b57d0",
    alert: "#cf222e",
    paints: paints("#ffffff", 0, 0.17),
    hues: ["#d6246e", "#00897b", "#d95f02", "#5c6bc0", "#7a8b00", "#8e44ad"],
    heat: ["#fffbe3", "#ffe79a", "#ffb866", "#f8806c"],
    changes: { added: "#12803b", removed: "#cf222e", changed: "#b86a00", inside: "#b86a00" },
  },
  dark: {
    background: "#14171c",
    text: "#eef1f6",
    faint: "#b4bdcb",
    edge: "#8791a0",
    accent: "#8ab8ff",
    alert: "#ff7b72",
    paints: paints("#14171c", 1, 0.24),
    hues: ["#ff7eb0", "#3fd6c2", "#ffa45c", "#a3adf5", "#c3d35a", "#d59cf0"],
    heat: ["#1f2238", "#45296b", "#8a2c62", "#b93a14"],
    changes: { added: "#4ad17a", removed: "#ff7b72", changed: "#f5b544", inside: "#f5b544" },
  },
};

export function hueColour(palette: Palette, hue: number): string {
  return palette.hues[(hue - 1) % palette.hues.length] ?? palette.edge;
}

export function paintOf(palette: Palette, item: Item, isCompared: boolean): Paint {
  if (item.change && item.change !== "inside") {
    const stroke = palette.changes[item.change];
    return { fill: mix(palette.background, stroke, 0.24), stroke };
  }
  // In a comparison, colour marks a change, so unchanged boxes have none.
  if (isCompared)
    return {
      fill: palette.background,
      stroke: item.change ? palette.changes.inside : palette.edge,
    };
  if (item.hue) {
    const stroke = hueColour(palette, item.hue);
    return { fill: mix(palette.background, stroke, 0.14), stroke };
  }
  const plain = { fill: palette.background, stroke: palette.edge };
  const kind =
    { call: "scope", section: "scope", function: "data" }[item.kind as string] ?? item.kind;
  return palette.paints[ROLE_PAINTS[item.role ?? ""] ?? item.category ?? kind] ?? plain;
}
