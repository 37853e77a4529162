// Shows what `compare_values` found, and the selected op's values on both sides.

import type { Data, Layout, Shape } from "plotly.js";
import { button, fill, h } from "../../dom/elements.ts";
import type { Palette } from "../../plot/palette.ts";
import type { Charts, Compared, ValuePairs } from "../../protocol/schema.ts";
import type { Box } from "../../visible/tree.ts";
import { ValuesChart } from "./chart.ts";
import { type ProbeActions, pathOf } from "./values.ts";

// Each is readable on a light and on a dark background.
const REFERENCE = "#3d8bfd";
const OTHER = "#e8710a";
const GRID = "rgba(128, 138, 152, 0.25)";
const GUIDE = "rgba(128, 138, 152, 0.9)";
const RANGE = "rgba(61, 139, 253, 0.14)";

const short = (value: number) => String(Number(value.toPrecision(3)));
const isNumber = (value: number | null): value is number => value !== null;

/** Python marks the names of arguments with backticks. */
const withCode = (text: string) =>
  text.split("`").map((part, index) => (index % 2 ? h("code", "", part) : part));

export class SidesPanel {
  readonly element = h("div", { class: "values sides", role: "group", "aria-label": "Both sides" });
  /** The finding, in a bar above the picture. */
  readonly bar = h("div", {
    class: "difference",
    role: "region",
    tabindex: 0,
    "aria-label": "Difference",
  });
  readonly #missing = h("p", "faint", "This op was not compared by itself.");
  #chart: ValuesChart | undefined;
  #shown: [Compared?, string?] = [];

  constructor(readonly actions: ProbeActions) {
    this.element.hidden = this.bar.hidden = true;
  }

  show(box: Box | undefined, palette: Palette): void {
    const { compared } = this.actions.cached();
    const path = pathOf(box) ?? "";
    this.element.hidden = this.bar.hidden = !compared;
    this.element.toggleAttribute("data-open", Boolean(compared));
    if (!compared) return;
    if (!this.#chart) {
      this.#chart = new ValuesChart(this.actions.signal(), () => {}, false);
      fill(this.element, [this.#chart.element, this.#missing]);
    }
    this.#chart.paint(palette);
    if (compared === this.#shown[0] && path === this.#shown[1]) return;
    if (compared !== this.#shown[0]) this.#showFinding(compared);
    this.#shown = [compared, path];
    const pairs = compared.pairs[path];
    this.#chart.show(pairs && chartsOf(pairs, compared));
    this.#missing.hidden = Boolean(!box?.row?.op || box.canOpen || pairs);
  }

  #showFinding({ summary, details, advice, path }: Compared): void {
    const back = path && button("Go to the op", { class: "link" }, () => this.actions.reveal(path));
    fill(this.bar, [
      h("p", "", h("b", "", withCode(summary)), " ", back),
      ...[details.join(" "), advice].filter(Boolean).map((each) => h("p", "", withCode(each))),
    ]);
  }
}

/** Plots both sides by step in a loop, and otherwise one against the other. */
function chartsOf(pairs: ValuePairs, compared: Compared): Charts | undefined {
  const { reference = [], other = [], runs, element = [], range, mark } = pairs;
  if (!reference.length) return undefined;
  const [first, second] = compared.names.map((each) => each.replace(/`|^the /g, ""));
  const axis = (text?: string) => ({
    ...{ fixedrange: true, gridcolor: GRID, zeroline: false, automargin: true },
    ...{ exponentformat: "e" as const, title: { text, standoff: 4 } },
  });
  const band = { type: "rect", xref: "paper", x0: 0, x1: 1, layer: "below" } as const;
  const edge = { color: REFERENCE, width: 1 };
  const shapes: Partial<Shape>[] = range
    ? [{ ...band, y0: range[0], y1: range[1], fillcolor: RANGE, line: edge }]
    : [];
  const dotted = { color: GUIDE, width: 1, dash: "dot" as const };
  let data: Data[];
  let text: string;
  if (runs) {
    const mode = runs.length > 30 ? "lines" : "lines+markers";
    data = [
      { x: runs, y: reference, name: first, mode, line: { color: REFERENCE, width: 3 } },
      { x: runs, y: other, name: second, mode, line: { color: OTHER, width: 1.5 } },
    ];
    if (mark !== undefined)
      shapes.push({ type: "line", x0: mark, x1: mark, yref: "paper", y0: 0, y1: 1, line: dotted });
    text = element.length ? `Element [${element.join(", ")}] in each step.` : "In each step.";
    if (mark !== undefined) text += " Dotted: the step of the finding.";
  } else {
    const known = reference.filter(isNumber);
    const ends = [Math.min(...known), Math.max(...known)];
    const marker = { color: OTHER, size: 5, opacity: 0.8 };
    data = [
      { x: ends, y: ends, mode: "lines", line: dotted, hoverinfo: "skip" },
      { x: reference, y: other, mode: "markers", marker, hoverinfo: "x+y" },
    ];
    text = "Each dot is one value. Equal values lie on the dotted line.";
  }
  if (range) text += ` Blue band: the quantised range, ${short(range[0])} to ${short(range[1])}.`;
  const gaps = [reference, other].map((each) => each.length - each.filter(isNumber).length);
  if (gaps[0] !== gaps[1]) text += ` NaN or Inf: ${gaps[0]} in ${first}, ${gaps[1]} in ${second}.`;
  const layout: Partial<Layout> = {
    height: 170,
    margin: { l: 8, r: 10, t: runs ? 22 : 8, b: 8 },
    font: { size: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: Boolean(runs),
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: runs ? "x" : "closest",
    xaxis: axis(runs ? "step" : first),
    yaxis: axis(runs ? undefined : second),
    shapes,
  };
  return { steps: [{ start: 0, label: "", text }], figure: { data, layout } };
}
