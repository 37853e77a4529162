// Writes the lines of Python that find, tap and edit the selected op, to copy.

import { copyButton } from "../../dom/copy.ts";
import { h } from "../../dom/elements.ts";
import { STOP_NODE_NAME } from "../../protocol/schema.ts";
import type { Box } from "../../visible/tree.ts";

const WITHOUT_EXAMPLES =
  "To see values here, build or load the model in Python, and pass example inputs: " +
  "graphlens.show(model, inputs).";

function linesFor({ id, row }: Box, canRun: boolean): [verb: string, code: string][] {
  // The mark where a failed trace stopped is no op of TensorFlow's.
  if (!row?.op || id === STOP_NODE_NAME) return [];
  const path = JSON.stringify(id);
  const name = JSON.stringify(row.op.name);
  const [first, ...others] = row.values;
  const value = others.length ? "outputs" : "x";
  const change = first
    ? `after={${path}: lambda ${value}: ${value}}`
    : `replace={${path}: lambda *inputs: None}`;
  const finding: [string, string][] = [
    ["set-up", `import graphlens\ngraph = graphlens.trace(${canRun ? "model" : "model_or_path"})`],
    ["find", `graph.find(name=${name}${row.op.dead ? ", dead=True" : ""})`],
  ];
  if (!canRun) return finding;
  return [
    ...finding,
    ["tap", `graphlens.tap(graph, [${path}], inputs)`],
    ["edit", `graphlens.edit(graph, ${change})`],
  ];
}

export function codeFor(box: Box, canProbe: boolean): HTMLElement[] {
  const { compared, sources } = box.tree.graph;
  // Only a graph that was traced from Python has source lines, and one from a file cannot run.
  const canRun = canProbe || sources.length > 0;
  const lines = compared ? [] : linesFor(box, canRun);
  if (!lines.length) return [];
  return [
    h("div", "subheading", "In Python"),
    ...lines.map(([verb, text]) =>
      h("div", "code", h("code", "", text), copyButton(text, `Copy the ${verb} line`)),
    ),
    ...(canProbe || !canRun ? [] : [h("p", "faint", WITHOUT_EXAMPLES)]),
  ];
}
