// All that is known about the selected box.

import { andMore, button, counted, fill, h } from "../../dom/elements.ts";
import type { Palette } from "../../plot/palette.ts";
import { CATEGORY_NAMES } from "../../plot/palette.ts";
import type { Level, Row } from "../../protocol/graph.ts";
import { at } from "../../protocol/graph.ts";
import type { LoopInput } from "../../protocol/schema.ts";
import type { Box, Instance } from "../../visible/tree.ts";
import { nameOf, ownName } from "../../visible/tree.ts";
import { codeFor } from "../values/code.ts";
import { type ProbeActions, ValuesPanel } from "../values/values.ts";

export interface InspectorActions extends ProbeActions {
  focus(box: Box): void;
}

const MOST_ROWS = 60;

const ABOUT: Record<string, string> = {
  scope: "A layer or name scope.",
  section: "One of the functions that this op can run.",
  input: "A value that enters this box.",
  output: "A value that leaves this box.",
};

function table(title: string, rows: (HTMLElement | string)[][]): HTMLElement[] {
  if (!rows.length) return [];
  const cells = rows.slice(0, MOST_ROWS).map((row) =>
    h(
      "div",
      "fact",
      row.map((cell) => h("span", "", cell)),
    ),
  );
  return [h("div", "subheading", title), ...cells, ...andMore(rows.length - cells.length)];
}

function slotRows(slots: LoopInput[]): (HTMLElement | string)[][] {
  // TensorFlow's own bookkeeping goes last.
  return slots
    .toSorted((a, b) => Number(a.internal) - Number(b.internal))
    .map(({ name, path, role, type, start }) => {
      const title = start && start !== (path || name) ? `Starts as ${start}` : undefined;
      const whole = path && h("span", { class: "cut faint", title: path }, path);
      return [h("span", { title }, h("b", "", name), h("span", "faint", ` ${role}`), whole), type];
    });
}

export class Inspector {
  readonly element = h("div", "facts");
  // The values sit between these two, and keep their place in the page while both change.
  readonly #head = h("div", { "aria-live": "polite" });
  readonly #details = h("div");
  readonly #values: ValuesPanel;
  #shown: string | undefined;

  constructor(readonly actions: InspectorActions) {
    this.#values = new ValuesPanel(actions);
    fill(this.element, [this.#values.whole, this.#head, this.#values.own, this.#details]);
  }

  show(box: Box | undefined, palette: Palette): void {
    fill(this.#head, box?.home ? this.#introduce(box) : this.#guide(palette));
    fill(this.#details, box?.home ? this.#describe(box, box.home) : []);
    this.#values.show(box, palette);
    if (box?.id !== this.#shown) this.element.scrollTop = 0;
    this.#shown = box?.id;
  }

  #guide(palette: Palette): HTMLElement[] {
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
      h("div", "legend", swatches),
    ];
  }

  #introduce(box: Box): (HTMLElement | false)[] {
    const { row, item } = box;
    const op = row?.op;
    const source = box.tree.graph.sources[op?.source ?? -1];
    const count = box.overlay;
    const name = (item.kind !== "op" && op?.type) || nameOf(box);
    const whole = button(
      "Whole view",
      { class: "tool", title: "Give this box the whole view" },
      () => this.actions.focus(box),
    );
    return [
      h(
        "div",
        "line",
        h("b", "name", name),
        box.canOpen ? whole : h("span", "faint", row?.values[0]?.[1].text),
      ),
      !!item.steps &&
        h(
          "p",
          "faint",
          `${item.steps.toLocaleString("en")} copies of one step, left in the graph by a Python loop. `,
          "Open it to see one, and pick the step at the top right.",
        ),
      !op &&
        !item.steps &&
        h(
          "p",
          "faint",
          ABOUT[item.kind],
          box.canOpen && ` It holds ${counted(box.children.length, "item")}.`,
        ),
      !!op?.dead && h("p", "faint", "Dead: it reaches no output and has no effect."),
      !!op?.change && h("p", "", h("b", "", "Difference: "), op.change),
      !!op?.hint && h("p", "", op.hint),
      !!source && h("div", "source", h("span", "faint", source.place), h("code", "", source.text)),
      !!count && h("p", "", h("b", "", "On the example inputs: "), count),
    ];
  }

  #describe(box: Box, home: Instance): HTMLElement[] {
    const { row, item } = box;
    const op = row?.op;
    const inner = box.tree.graph.levels[op?.level ?? -1];
    const slot = home.level.slots[item.ports?.length === 1 ? at(item.ports, 0) : -1];
    return [
      ...this.#control(box, inner),
      ...table("In the loop", slotRows(slot ? [slot] : [])),
      ...(row && !inner?.slots.length ? table("Inputs", this.#inputs(row, home)) : []),
      ...(row ? table("Outputs", this.#outputs(row, home, inner)) : []),
      ...table(
        "Runs after",
        (row?.controls ?? []).map((each) => [this.#link(at(home.level.rows, each), home)]),
      ),
      ...table("Attributes", op?.attributes ?? []),
      ...table("Path", op ? [[h("code", "", box.id)]] : []),
      ...codeFor(box, this.actions.canProbe()),
    ];
  }

  #control(box: Box, inner: Level | undefined): HTMLElement[] {
    const title = { loop: "Repeats while", choice: "Chooses by" }[box.item.kind as string];
    if (!inner || !title) return [];
    return [
      ...table(title, [[h("code", "", inner.caption)]]),
      ...table("Inputs", slotRows(inner.slots)),
    ];
  }

  #link(row: Row, home: Instance, label = ""): HTMLElement {
    const text = label || ownName(row) || (row.inputs.length ? "result" : "input");
    return button(text, { class: "link", title: row.op?.name }, () =>
      this.actions.reveal(home.prefix + row.id),
    );
  }

  #inputs(row: Row, home: Instance): (HTMLElement | string)[][] {
    return row.inputs.map(([number, port]) => {
      const producer = at(home.level.rows, number);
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

  #outputs(row: Row, home: Instance, inner: Level | undefined): (HTMLElement | string)[][] {
    const { rows } = home.level;
    const own = rows.indexOf(row);
    const readers = row.values.map((): Row[] => []);
    for (const other of rows) {
      for (const [number, port] of other.inputs) if (number === own) readers[port]?.push(other);
    }
    return row.values.flatMap(([label, type], port) => {
      const links = at(readers, port)
        .slice(0, MOST_ROWS)
        .flatMap((reader, index) => [index ? ", " : " → ", this.#link(reader, home)]);
      // A loop hands back all of its inputs; only those that are read say anything.
      if (inner?.slots.length && !links.length) return [];
      return [
        [
          h("span", "", row.values.length > 1 && !inner ? `${label}:${port}` : label, links),
          type.text,
        ],
      ];
    });
  }
}
