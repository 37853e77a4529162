// Explains in one sentence a box that is not an op.

import { counted, grouped } from "../../dom/elements.ts";
import type { Box } from "../../visible/tree.ts";

const KINDS: Record<string, string> = {
  scope: "A name scope.",
  section: "One of the functions that this op can run.",
  input: "A value that enters this box.",
  output: "A value that leaves this box.",
};

const ROLES: Record<string, string> = {
  block: "Layers that belong together, by their names or their wiring.",
  stage: "Layers that belong together, by their names or their resolution.",
  group: "Neighbouring boxes, grouped to fit the view.",
  statement: "The ops of one line of Python.",
  model: "The forward pass.",
  loss: "The number that training makes smaller.",
  gradients: "The backward pass: the model's layers in reverse.",
  optimizer: "Changes each weight by its gradient.",
  metrics: "Running totals that are reported, and do not affect training.",
};

export function about({ item, parent }: Box): string {
  const pick = "Open it to see one, and pick which under the picture.";
  if (item.steps) {
    return `${grouped(item.steps)} copies of one step, left in the graph by a Python loop. ${pick}`;
  }
  if (item.copies && parent?.item.role === "optimizer") {
    return `The updates of ${counted(item.copies, "weight")}. ${pick}`;
  }
  if (item.copies)
    return `${counted(item.copies, "identical block")}, each with its own weights. ${pick}`;
  return item.layer ? "" : (ROLES[item.role ?? ""] ?? KINDS[item.kind] ?? "");
}
