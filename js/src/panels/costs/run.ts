// Shows where a profiled run's time went: one bar, the slowest lines, the graphs and the findings.

import type { Data, Layout } from "plotly.js";
import { button, fill, h, scrollTo } from "../../dom/elements.ts";
import { FONT } from "../../layout/text.ts";
import { purge, withPlotly } from "../../plot/library.ts";
import type { CatalogPayload, RunLine, RunProfile } from "../../protocol/schema.ts";
import { duration } from "../../visible/metric-text.ts";
import { type Choose, card, explanation } from "../sites/findings.ts";

// White text can be read on each, so they serve both themes.
const COLOURS: Record<string, string> = {
  starting: "#6b7585",
  tracing: "#7048d6",
  compiling: "#a8479b",
  waiting: "#c2410c",
  graphs: "#2563c9",
  eager: "#9a6700",
  python: "#1a7f5a",
  graphlens: "#454c57",
};
const HEIGHT = 46;
const CONFIG = { displayModeBar: false, typesetMath: false, showTips: false };

function share(seconds: number, run: RunProfile): string {
  const percent = Math.round((100 * seconds) / (run.seconds || 1));
  return percent || !seconds ? `${percent}%` : "<1%";
}

function paint(part: string, width = ""): HTMLElement {
  const element = h("span", "paint");
  Object.assign(element.style, { background: COLOURS[part], width });
  return element;
}

export class RunPanel {
  readonly element = h("section", { class: "run", "aria-label": "Whole run", tabindex: -1 });
  readonly #plot = h("div", { class: "run-bar", role: "img" });
  #run: RunProfile | undefined;
  #drawn = "";

  constructor(
    /** Leaves this panel for a graph. Without a key, for the graph that is drawn. */
    readonly choose: Choose,
    signal: AbortSignal,
  ) {
    const observer = new ResizeObserver(() => this.#drawBar());
    observer.observe(this.#plot);
    signal.addEventListener("abort", () => {
      observer.disconnect();
      void purge(this.#plot);
    });
  }

  show({ run, sites, findings }: CatalogPayload): void {
    const flagged = sites.filter((site) => site.findings.length);
    const content = JSON.stringify([run, findings, flagged]);
    if (!run || content === this.#drawn) return;
    [this.#run, this.#drawn] = [run, content];
    const cards = [
      ...findings.map((each) => h("div", { "data-place": each.place }, card(each, this.choose))),
      ...flagged.map((site) =>
        h(
          "div",
          { "data-place": site.findings.map((each) => each.place).join("\n") },
          h("p", "", h("code", "", site.text), h("span", "faint", ` ${site.place}`)),
          explanation(site, false, this.choose),
        ),
      ),
    ];
    const section = (title: string, rows: HTMLElement[]) =>
      rows.length > 0 && h("div", { role: "group", "aria-label": title }, h("h3", "", title), rows);
    const graphs = run.graphs.map(({ name, note, seconds, key }) =>
      this.#row(run, seconds, [h("b", "", name), ` ${note}`], [], key && "Graph", () =>
        this.choose(key),
      ),
    );
    fill(this.element, [
      h(
        "div",
        "line",
        h("h2", "", `Where the run's ${duration(run.seconds)} went`),
        button("Graphs and call sites", { class: "tool" }, () => this.choose("")),
      ),
      this.#plot,
      h("div", "run-legend", this.#legend(run)),
      section(
        "Your costliest lines",
        run.lines.map((line) => this.#line(run, line, cards)),
      ),
      section("Functions and datasets", graphs),
      section("Findings", cards),
    ]);
    this.#drawBar();
  }

  #legend(run: RunProfile): HTMLElement[] {
    return run.parts.map(({ name, title, meaning, seconds }) =>
      h(
        "span",
        { class: seconds ? "" : "faint", title: meaning },
        paint(name),
        ` ${title} `,
        h("b", "", duration(seconds)),
      ),
    );
  }

  #line(run: RunProfile, line: RunLine, cards: HTMLElement[]): HTMLElement {
    const [kind, place = ""] = line.finding ?? [];
    const finding = cards
      .filter((each) => each.dataset.place?.split("\n").includes(place))
      .flatMap((each) => [...each.querySelectorAll<HTMLElement>("[data-kind]")])
      .find((each) => each.dataset.kind === kind);
    const open = () => {
      if (!finding) return this.choose(line.key);
      finding.tabIndex = -1;
      finding.focus({ preventScroll: true });
      scrollTo(this.element, finding);
      scrollTo(this.element, finding.firstElementChild ?? finding);
    };
    const text = [h("code", "cut", line.text), h("span", "faint", `${line.place} · ${line.cause}`)];
    const target = finding ? "Finding" : line.key && "Graph";
    return this.#row(run, line.seconds, text, line.parts, target, open);
  }

  #row(
    run: RunProfile,
    seconds: number,
    text: (HTMLElement | string)[],
    parts: RunLine["parts"],
    target: string,
    open: () => void,
  ): HTMLElement {
    const cells = [
      h("b", "", share(seconds, run)),
      h("span", "", duration(seconds)),
      h(
        "span",
        "run-parts",
        parts.map(([part, each]) => paint(part, `${(100 * each) / run.seconds}%`)),
      ),
      h("span", "", text),
      h("span", "run-target", target && `${target} ›`),
    ];
    return target ? button(cells, { class: "run-row" }, open) : h("div", "run-row", cells);
  }

  #drawBar(): void {
    const [run, width] = [this.#run, this.#plot.clientWidth];
    if (!run || !width) return;
    const parts = run.parts.filter((each) => each.seconds);
    const labels = parts.map(({ title, seconds }) => `${title} ${share(seconds, run)}`);
    this.#plot.ariaLabel = labels.join(", ");
    const trace = {
      type: "bar",
      orientation: "h",
      x: parts.map((each) => each.seconds),
      y: parts.map(() => 0),
      width: 1,
      marker: { color: parts.map((each) => COLOURS[each.name]) },
      text: labels,
      textposition: "inside",
      insidetextanchor: "middle",
      textangle: 0,
      hovertext: parts.map((each, index) => `${labels[index]}<br>${each.meaning}`),
      hoverinfo: "text",
    };
    const axis = { visible: false, fixedrange: true };
    const layout = {
      width,
      height: HEIGHT,
      barmode: "stack",
      margin: { l: 0, r: 0, t: 0, b: 0 },
      xaxis: { ...axis, range: [0, run.seconds] },
      yaxis: { ...axis, range: [-0.5, 0.5] },
      font: { family: FONT, size: 12, color: "#ffffff" },
      uniformtext: { minsize: 12, mode: "hide" },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
    } as Partial<Layout>;
    void withPlotly((plotly) => plotly.react(this.#plot, [trace as Data], layout, CONFIG));
  }
}
