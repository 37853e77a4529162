// Shows everything that is known about the selected box.

import { andMore, button, counted, fill, h } from "../../dom/elements.ts";
import { breakable } from "../../dom/words.ts";
import type { Palette } from "../../plot/palette.ts";
import { CATEGORY_NAMES } from "../../plot/palette.ts";
import type { Row, Subgraph } from "../../protocol/graph.ts";
import { at } from "../../protocol/graph.ts";
import type { LayerFacts, LoopInput } from "../../protocol/schema.ts";
import { readingOf } from "../../visible/metric-text.ts";
import { opsOf } from "../../visible/ops.ts";
import type { Box, Instance } from "../../visible/tree.ts";
import { nameOf, ownName } from "../../visible/tree.ts";
import { codeFor } from "../values/code.ts";
import { SidesPanel } from "../values/sides.ts";
import { type ProbeActions, ValuesPanel } from "../values/values.ts";
import { about } from "./about.ts";

export interface InspectorActions extends ProbeActions {
  focus(box: Box): void;
}

const MOST_ROWS = 60;

const MOST_COUNTED = 100_000;

function table(title: string, rows: (HTMLElement | string)[][]): HTMLElement[] {
  if (!rows.length) return [];
  const cells = rows.slice(0, MOST_ROWS).map((row) =>
    h(
      "div",
      "fact",
      row.map((cell) => h("span", "", typeof cell === "string" ? breakable(cell) : cell)),
    ),
  );
  return [h("div", "subheading", title), ...cells, ...andMore(rows.length - cells.length)];
}

function loopInputRows(loopInputs: LoopInput[]): (HTMLElement | string)[][] {
  // TensorFlow's own bookkeeping goes last.
  return loopInputs
    .toSorted((a, b) => Number(a.internal) - Number(b.internal))
    .map(({ name, path, role, type, start }) => {
      const title = start && start !== (path || name) ? `Starts as ${start}` : undefined;
      const whole = path && h("span", { class: "cut faint", title: path }, path);
      return [h("span", { title }, h("b", "", name), h("span", "faint", ` ${role}`), whole), type];
    });
}

function layerLine({ name, className, parameters }: LayerFacts, title: string): string {
  const named = title.includes(name) ? "" : `, named ${name} by Keras`;
  return `${className}${named}, with ${counted(parameters, "parameter")}.`;
}

function weightsOf(layer: LayerFacts, all: LayerFacts[]): [string, string][] {
  const inner = layer.sublayers.flatMap((number) => weightsOf(at(all, number - 1), all));
  return [...new Map([...layer.weights, ...inner])];
}

function opCount(box: Box): string {
  let count = 0;
  for (const _ of opsOf(box))
    if (++count > MOST_COUNTED) return `over ${counted(MOST_COUNTED, "op")}`;
  return counted(count, "op");
}

export class Inspector {
  readonly element = h("div", "facts");
  // The values sit between these two, and keep their place in the page while both change.
  readonly #head = h("div", { class: "head", "aria-live": "polite" });
  readonly #details = h("div");
  readonly #values: ValuesPanel;
  readonly sides: SidesPanel;
  #shown: string | undefined;

  constructor(readonly actions: InspectorActions) {
    this.#values = new ValuesPanel(actions);
    this.sides = new SidesPanel(actions);
    const [values, sides] = [this.#values, this.sides];
    fill(this.element, [values.whole, this.#head, sides.element, values.own, this.#details]);
  }

  show(box: Box | undefined, palette: Palette, isByKind: boolean): void {
    fill(this.#head, box?.home ? this.#summaryOf(box) : this.#guide(palette, isByKind));
    fill(this.#details, box?.home ? this.#describe(box, box.home) : []);
    if (box?.id !== this.#shown) this.element.scrollTop = 0;
    this.#values.show(box, palette);
    this.sides.show(box, palette);
    this.#shown = box?.id;
  }

  #guide(palette: Palette, isByKind: boolean): (HTMLElement | false)[] {
    const swatches = Object.entries(CATEGORY_NAMES).map(([category, name]) => {
      const paint = palette.paints[category];
      return h(
        "span",
        "",
        h("i", { style: `background:${paint?.fill};border-color:${paint?.stroke}` }),
        name,
      );
    });
    return [
      h(
        "p",
        "guide",
        "Click a box with a + to open it, or an op to inspect it. Drag to pan; Ctrl or ⌘ with the wheel zooms.",
      ),
      // A comparison and a metric have their legends in a bar instead.
      isByKind && h("div", "legend", swatches),
    ];
  }

  #summaryOf(box: Box): (HTMLElement | false)[] {
    const { row, item, layer } = box;
    const op = row?.op;
    const sources = [op?.source, op?.librarySource].flatMap(
      (each) => box.tree.graph.sources[each ?? -1] ?? [],
    );
    const { count } = box;
    const [{ colouring }, reading] = [box.tree.graph, readingOf(box)];
    const name = (item.kind !== "op" && op?.type) || nameOf(box);
    const whole = button(
      "Whole view",
      { class: "tool", title: "Give this box the whole view" },
      () => this.actions.focus(box),
    );
    return [
      h(
        "div",
        "line title",
        h("b", "name", breakable(name)),
        box.canOpen ? whole : h("span", "faint", row?.values[0]?.[1].text),
      ),
      !!reading && !!colouring && h("p", "", h("b", "", `${colouring.metric.title}: `), reading),
      !!layer && h("p", "", breakable(layerLine(layer, name))),
      !op && h("p", "faint", about(box), box.canOpen && ` It stands for ${opCount(box)}.`),
      !!item.partner && h("p", "", this.#gradientLink(box)),
      !!op?.dead && h("p", "faint", "Dead: it reaches no output and has no effect."),
      !!op?.change && h("p", "", h("b", "", "Difference: "), op.change),
      !!op?.hint && h("p", "", op.hint),
      ...sources.map(({ place, text }) =>
        h("div", "source", h("span", "faint", breakable(place)), h("code", "", breakable(text))),
      ),
      !!count && h("p", "", h("b", "", "On the example inputs: "), count),
    ];
  }

  #gradientLink({ item, home, ancestors }: Box): (HTMLElement | string)[] {
    const isGradient = ancestors.some((each) => each.item.role === "gradients");
    const id = item.partner ?? "";
    const text = isGradient
      ? id.replace(/^.* > /, "")
      : `gradient ${item.kind === "loop" ? "loop" : "op"}`;
    const link = button(text, { class: "link" }, () => this.actions.reveal(`${home?.prefix}${id}`));
    return [isGradient ? "The gradient of " : "Go to its ", link];
  }

  #describe(box: Box, home: Instance): HTMLElement[] {
    const { row, item, layer } = box;
    const op = row?.op;
    const inner = box.tree.graph.subgraphs[op?.subgraph ?? -1];
    const loopInput = home.subgraph.loopInputs[item.ports?.length === 1 ? at(item.ports, 0) : -1];
    return [
      ...table("Config", layer?.config ?? []),
      ...table("Weights", layer ? weightsOf(layer, box.tree.graph.layers) : []),
      ...this.#control(box, inner),
      ...table("In the loop", loopInputRows(loopInput ? [loopInput] : [])),
      ...(row && !inner?.loopInputs.length ? table("Inputs", this.#inputs(row, home)) : []),
      ...(row ? table("Outputs", this.#outputs(row, home, inner)) : []),
      ...table(
        "Runs after",
        (row?.controls ?? []).map((each) => [this.#link(at(home.subgraph.rows, each), home)]),
      ),
      ...table("Attributes", op?.attributes ?? []),
      ...table("Path", op ? [[h("code", "", breakable(box.id))]] : []),
      ...codeFor(box, this.actions.canProbe()),
    ];
  }

  #control(box: Box, inner: Subgraph | undefined): HTMLElement[] {
    const title = { loop: "Repeats while", choice: "Chooses by" }[box.item.kind as string];
    if (!inner || !title) return [];
    return [
      ...table(title, [[h("code", "", inner.caption)]]),
      ...table("Inputs", loopInputRows(inner.loopInputs)),
    ];
  }

  #link(row: Row, home: Instance, label = ""): HTMLElement {
    const text = label || ownName(row) || (row.inputs.length ? "result" : "input");
    return button(breakable(text), { class: "link", title: row.op?.name }, () =>
      this.actions.reveal(home.prefix + row.id),
    );
  }

  #inputs(row: Row, home: Instance): (HTMLElement | string)[][] {
    return row.inputs.map(([number, port]) => {
      const producer = at(home.subgraph.rows, number);
      const [label = "", type] = producer.values[port] ?? [];
      return [
        this.#link(
          producer,
          home,
          producer.values.length > 1 && producer.op ? `${label}:${port}` : label,
        ),
        type?.text ?? "",
      ];
    });
  }

  #outputs(row: Row, home: Instance, inner: Subgraph | undefined): (HTMLElement | string)[][] {
    const { rows } = home.subgraph;
    const own = rows.indexOf(row);
    const readers = row.values.map((): Row[] => []);
    for (const other of rows) {
      for (const [number, port] of other.inputs) if (number === own) readers[port]?.push(other);
    }
    return row.values.flatMap(([label, type], port) => {
      const links = at(readers, port)
        .slice(0, MOST_ROWS)
        .flatMap((reader, index) => [index ? ", " : " → ", this.#link(reader, home)]);
      // A loop returns all of its inputs, so list only the outputs that something reads.
      if (inner?.loopInputs.length && !links.length) return [];
      return [
        [
          h("span", "", row.values.length > 1 && !inner ? `${label}:${port}` : label, links),
          type.text,
        ],
      ];
    });
  }
}
