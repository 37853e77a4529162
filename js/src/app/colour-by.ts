// Builds the "Colour by" control, and gets a metric's values from shapes or from a run.

import { button, fill, h, panel } from "../dom/elements.ts";
import { Cancelled } from "../layout/solver.ts";
import { Legend } from "../panels/costs/legend.ts";
import { CostTable } from "../panels/costs/table.ts";
import { messageOf, running, staleMessage } from "../panels/values/messages.ts";
import { ask, onWeightsChanged } from "../panels/values/runs.ts";
import type { Palette } from "../plot/palette.ts";
import type { Host } from "../protocol/host.ts";
import type { MetricInfo, MetricTable } from "../protocol/schema.ts";
import { colouringOf, measuredTable } from "../visible/metric-sums.ts";
import type { View } from "../visible/tree.ts";
import type { Navigator } from "./navigator.ts";
import type { Parts } from "./parts.ts";
import type { ViewStateStore } from "./view-state.ts";

const BY_KIND = "kind";

export interface ColourByActions {
  /** The key of the graph that is drawn. */
  key(): string;
  act(change: (navigator: Navigator) => Promise<void>): void;
}

export class ColourBy {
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
    readonly viewState: ViewStateStore,
    readonly actions: ColourByActions,
    readonly signal: AbortSignal,
  ) {
    this.#metrics = host.catalog().metrics;
    this.#select.append(
      ...this.#metrics.map((each) => h("option", { value: each.name }, each.title)),
    );
    this.panel.hidden = this.legend.element.hidden = true;
  }

  /** Colours a graph by the chosen metric. If that fails, the graph is coloured by kind. */
  async apply(key: string, parts: Parts): Promise<void> {
    const { graph } = parts;
    graph.colouring = undefined;
    if (!this.#stop) fill(this.#outcome, []);
    try {
      const shown = { key, view: this.viewState.state };
      const colouring = await colouringOf(graph, shown, this.#metrics, () => parts.costs());
      if (colouring) await parts.need("bodies");
      graph.colouring = colouring;
    } catch (error) {
      this.#fail(error);
    }
  }

  show(view: View | undefined, palette: Palette): void {
    this.#shown = [view, palette];
    const graph = view?.root.tree.graph;
    const key = this.actions.key();
    const canTime = !this.host.fillsPage && this.viewState.cached(key).canTime;
    const canRun = (name?: string) => this.host.canProbe(key) || (canTime && name === "time");
    for (const option of this.#select.options) {
      option.disabled = !canRun(option.value) && this.#lacksRun(key, option.value);
      option.title = option.disabled ? "Needs a run: graphlens.show(model, inputs)" : "";
      const isGiven = this.#metrics.some(({ name, isGiven }) => isGiven && name === option.value);
      option.hidden = isGiven && this.#lacksRun(key, option.value);
    }
    this.#select.disabled = !graph || graph.compared !== null;
    const metric = graph?.colouring?.metric;
    if (!this.#stop) this.#select.value = metric?.name ?? BY_KIND;
    this.#again.hidden = !canRun(metric?.name) || !metric?.needsRun || Boolean(this.#stop);
    this.panel.hidden = !graph?.colouring && !this.#outcome.hasChildNodes();
    this.legend.show(graph?.colouring, palette);
    this.#table.show(graph?.colouring, view?.root.tree.root);
    const canGoStale = metric?.needsRun && metric.dependsOnWeights && !this.#stop;
    this.#warnIfStale(
      key,
      canGoStale ? measuredTable(this.viewState.cached(key), metric) : undefined,
    );
  }

  /** True if the metric with this name needs a run, and has had none. */
  #lacksRun(key: string, name: string): boolean {
    const metric = this.#metrics.find((each) => each.name === name);
    return Boolean(metric?.needsRun && !measuredTable(this.viewState.cached(key), metric));
  }

  /** Watches the weights, and says when they differ from those that `table` was computed with. */
  #warnIfStale(key: string, table: MetricTable | undefined): void {
    if (table === this.#watched[0]) return;
    this.#watched[1].abort();
    this.#watched = [table, new AbortController()];
    fill(this.#stale, staleMessage(table ?? {}));
    if (!table || !this.host.canProbe(key)) return;
    const signal = AbortSignal.any([this.#watched[1].signal, this.signal]);
    const probe = (question: object) => this.host.probe(question);
    onWeightsChanged(probe, table, this.legend.element, signal, () => {
      const tables = this.viewState.cached(key).amounts;
      const amounts = tables?.map((each) => (each === table ? { ...each, isStale: true } : each));
      this.viewState.cache(key, { amounts });
      this.#refresh();
    });
  }

  async #choose(name: string, mustRun = false): Promise<void> {
    this.#stop?.abort();
    this.#stop = undefined;
    const key = this.actions.key();
    if ((mustRun || this.#lacksRun(key, name)) && !(await this.#run(key, name))) return;
    this.viewState.update({ colouring: name });
    this.actions.act(async (navigator) => {
      await this.apply(this.actions.key(), navigator.parts);
      await navigator.layOutInPlace();
    });
  }

  /** Runs the graph. True if the run succeeded and its result is still wanted. */
  async #run(key: string, name: string): Promise<boolean> {
    const stop = new AbortController();
    this.#stop = stop;
    fill(this.#outcome, [running("Running the graph", stop)]);
    this.#refresh();
    const signal = AbortSignal.any([stop.signal, this.signal]);
    const asked = ask(
      (question) => this.host.probe(question),
      { ask: "amounts", colouring: name },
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
    const others = this.viewState.cached(key).amounts?.filter(({ columns }) => !columns[name]);
    const { amounts, state } = outcome.value;
    this.viewState.cache(key, {
      amounts: [others ?? [], amounts ? { ...amounts, state } : []].flat(),
    });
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
