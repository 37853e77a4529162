// The lines of Python that find, tap and edit the selected op, to copy.

import { button, h } from "../../dom/elements.ts";
import type { Box } from "../../visible/tree.ts";

const CONFIRMATION_MS = 1500;
const WITHOUT_EXAMPLES = "To see values here, pass example inputs: graphlens.show(model, inputs).";

function linesFor({ id, row }: Box): [verb: string, code: string][] {
  if (!row?.op) return [];
  const path = JSON.stringify(id);
  const name = JSON.stringify(row.op.name);
  const [first, ...others] = row.values;
  const value = others.length ? "outputs" : "x";
  const change = first
    ? `after={${path}: lambda ${value}: ${value}}`
    : `replace={${path}: lambda *inputs: None}`;
  return [
    ["find", `graph.find(name=${name}${row.op.dead ? ", dead=True" : ""})`],
    ["tap", `graphlens.tap(graph, [${path}], inputs)`],
    ["edit", `graphlens.edit(graph, ${change})`],
  ];
}

async function copy(code: HTMLElement): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    // A page that is served over plain HTTP, or sits in a frame, has no clipboard.
    getSelection()?.selectAllChildren(code);
    return document.execCommand("copy");
  }
}

export function codeFor(box: Box, canProbe: boolean): HTMLElement[] {
  const lines = box.tree.graph.compared ? [] : linesFor(box);
  if (!lines.length) return [];
  return [
    h("div", "subheading", "In Python"),
    h("code", "faint", "graph = graphlens.trace(model)"),
    ...lines.map(([verb, text]) => {
      const code = h("code", "", text);
      const action = button("Copy", { class: "link", "aria-label": `Copy the ${verb} line` }, () =>
        copy(code).then((isCopied) => {
          action.textContent = isCopied ? "Copied" : "Selected";
          setTimeout(() => action.replaceChildren("Copy"), CONFIRMATION_MS);
        }),
      );
      return h("div", "code", code, action);
    }),
    ...(canProbe ? [] : [h("p", "faint", WITHOUT_EXAMPLES)]),
  ];
}
