// "Colour by": gets the numbers, from shapes or from a run, and lays them on the picture.

import { button, fill, h, panel } from "../dom/elements.ts";
import { Cancelled } from "../layout/solver.ts";
import { Legend } from "../panels/costs/legend.ts";
import { CostTable } from "../panels/costs/table.ts";
import { ask, onWeightsChanged } from "../panels/values/runs.ts";
import { messageOf, running, staleWords } from "../panels/values/messages.ts";
import type { Palette } from "../plot/palette.ts";
import type { Host } from "../protocol/host.ts";
import type { MetricInfo, MetricTable } from "../protocol/schema.ts";
import { measuredTable, measureOf } from "../visible/metric-sums.ts";
import type { View } from "../visible/tree.ts";
import type { Memory } from "./view-state.ts";
import type { Navigator } from "./navigator.ts";
import type { Parts } from "./parts.ts";

const BY_KIND = "kind";

export interface ColourActions {
  /** The key of the graph that is drawn. */
  key(): string;
  act(change: (navigator: Navigator) => Promise<void>): void;
}

export class Colours {
  readonly legend = new Legend();
  readonly #select = h(
    "select",
    { onchange: () => void this.#choose(this.#select.value) },
    h("option", { value: BY_KIND }, "Kind"),
  );
  readonly control = h("label", "", "Colour by", this.#select);
  readonly #table = new CostTable((id) => this.actions.act((navigator) => navigator.reveal(id)));
  readonly #outcome = h("div", { role: "status" });
  readonly #stale = h("div", { role: "status" });
  readonly #again = button("Run again", { class: "link" }, () =>
    this.#choose(this.#select.value, true),
  );
  readonly panel = panel(
    "Top layers and ops",
    "costs",
    h("div", "", this.#outcome, this.#stale, this.#again, this.#table.element),
  );
  readonly #metrics: MetricInfo[];
  /** Stops the run that is in progress. */
  #stop: AbortController | undefined;
  #shown: [View?, Palette?] = [];
  /** The table whose weights are being watched. */
  #watched: [MetricTable | undefined, AbortController] = [undefined, new AbortController()];

  constructor(
    readonly host: Host,
    readonly memory: Memory,
    readonly actions: ColourActions,
    readonly signal: AbortSignal,
  ) {
    this.#metrics = host.catalog().metrics;
    this.#select.append(
      ...this.#metrics.map((each) => h("option", { value: each.name }, each.title)),
    );
    this.panel.hidden = this.legend.element.hidden = true;
  }

  /** Gives a graph the chosen measure. If that fails, the graph is drawn by kind. */
  async apply(key: string, parts: Parts): Promise<void> {
    const { graph } = parts;
    graph.measure = undefined;
    if (!this.#stop) fill(this.#outcome, []);
    try {
      const shown = { key, view: this.memory.state };
      const measure = await measureOf(graph, shown, this.#metrics, () => parts.costs());
      if (measure) await parts.need("bodies");
      graph.measure = measure;
    } catch (error) {
      this.#fail(error);
    }
  }

  show(view: View | undefined, palette: Palette): void {
    this.#shown = [view, palette];
    const graph = view?.root.tree.graph;
    const key = this.actions.key();
    const canProbe = this.host.canProbe(key);
    for (const option of this.#select.options) {
      option.disabled = !canProbe && this.#lacksRun(key, option.value);
      option.title = option.disabled ? "Needs a run: graphlens.show(model, inputs)" : "";
    }
    this.#select.disabled = !graph || graph.compared !== null;
    const metric = graph?.measure?.metric;
    if (!this.#stop) this.#select.value = metric?.name ?? BY_KIND;
    this.#again.hidden = !canProbe || !metric?.needsRun || Boolean(this.#stop);
    this.panel.hidden = !graph?.measure && !this.#outcome.hasChildNodes();
    this.legend.show(graph?.measure, palette);
    this.#table.show(graph?.measure, view?.root.tree.root);
    const canGoStale = metric?.needsRun && metric.dependsOnWeights && !this.#stop;
    this.#warnIfStale(key, canGoStale ? measuredTable(this.memory.kept(key), metric) : undefined);
  }

  /** True if the metric with this name needs a run, and has had none. */
  #lacksRun(key: string, name: string): boolean {
    const metric = this.#metrics.find((each) => each.name === name);
    return Boolean(metric?.needsRun && !measuredTable(this.memory.kept(key), metric));
  }

  /** Watches the weights, and says when they differ from those that `table` was computed with. */
  #warnIfStale(key: string, table: MetricTable | undefined): void {
    if (table === this.#watched[0]) return;
    this.#watched[1].abort();
    this.#watched = [table, new AbortController()];
    fill(this.#stale, staleWords(table ?? {}));
    if (!table || !this.host.canProbe(key)) return;
    const signal = AbortSignal.any([this.#watched[1].signal, this.signal]);
    const probe = (question: object) => this.host.probe(question);
    onWeightsChanged(probe, table, this.legend.element, signal, () => {
      const tables = this.memory.kept(key).amounts;
      const amounts = tables?.map((each) => (each === table ? { ...each, isStale: true } : each));
      this.memory.keep(key, { amounts });
      this.#refresh();
    });
  }

  async #choose(colouring: string, mustRun = false): Promise<void> {
    this.#stop?.abort();
    this.#stop = undefined;
    const key = this.actions.key();
    if ((mustRun || this.#lacksRun(key, colouring)) && !(await this.#run(key, colouring))) return;
    this.memory.note({ colouring });
    this.actions.act(async (navigator) => {
      await this.apply(this.actions.key(), navigator.parts);
      await navigator.layOutInPlace();
    });
  }

  /** Whether the run gave its numbers, and they are still wanted. */
  async #run(key: string, colouring: string): Promise<boolean> {
    const stop = new AbortController();
    this.#stop = stop;
    fill(this.#outcome, [running(stop)]);
    this.#refresh();
    const signal = AbortSignal.any([stop.signal, this.signal]);
    const asked = ask(
      (question) => this.host.probe(question),
      { ask: "amounts", colouring },
      signal,
    );
    const [outcome] = await Promise.allSettled([asked]);
    if (this.#stop !== stop) return false;
    this.#stop = undefined;
    if (outcome.status === "rejected") {
      this.#fail(outcome.reason);
      this.#refresh();
      return false;
    }
    const others = this.memory.kept(key).amounts?.filter(({ columns }) => !columns[colouring]);
    const { amounts, state } = outcome.value;
    this.memory.keep(key, { amounts: [others ?? [], amounts ? { ...amounts, state } : []].flat() });
    return true;
  }

  #fail(error: unknown): void {
    fill(this.#outcome, [!(error instanceof Cancelled) && messageOf(error)]);
  }

  #refresh(): void {
    const [view, palette] = this.#shown;
    if (palette) this.show(view, palette);
  }
}
