// "Colour by": gets the numbers, from shapes or from a run, and lays them on the picture.

import { button, fill, h, panel } from "../dom/elements.ts";
import { Cancelled } from "../layout/solver.ts";
import { Legend } from "../panels/costs/legend.ts";
import { CostTable } from "../panels/costs/table.ts";
import { ask, onWeightsChanged } from "../panels/values/runs.ts";
import { messageOf, running, staleWords } from "../panels/values/words.ts";
import type { Palette } from "../plot/palette.ts";
import type { Host } from "../protocol/host.ts";
import type { Amounts, Colouring } from "../protocol/schema.ts";
import { COLOURING_NAMES } from "../visible/amounts.ts";
import { isMeasured, measureOf, needsRun } from "../visible/colouring.ts";
import type { View } from "../visible/tree.ts";
import type { Memory } from "./memory.ts";
import type { Navigator } from "./navigator.ts";
import type { Parts } from "./parts.ts";

export interface ColourActions {
  /** The key of the graph that is drawn. */
  key(): string;
  act(change: (navigator: Navigator) => Promise<void>): void;
}

export class Colours {
  readonly legend = new Legend();
  readonly #select = h(
    "select",
    { onchange: () => void this.#choose(this.#select.value as Colouring) },
    Object.entries(COLOURING_NAMES).map(([value, name]) => h("option", { value }, name)),
  );
  readonly control = h("label", "", "Colour by", this.#select);
  readonly #table = new CostTable((id) => this.actions.act((navigator) => navigator.reveal(id)));
  readonly #outcome = h("div", { role: "status" });
  readonly #stale = h("div", { role: "status" });
  readonly #again = button("Run again", { class: "link" }, () =>
    this.#choose(this.#select.value as Colouring, true),
  );
  readonly panel = panel(
    "Top layers and ops",
    "costs",
    h("div", "", this.#outcome, this.#stale, this.#again, this.#table.element),
  );
  /** Of the run under way. */
  #stop: AbortController | undefined;
  #shown: [View?, Palette?] = [];
  /** The gradients whose weights are being watched. */
  #watched: [Amounts | undefined, AbortController] = [undefined, new AbortController()];

  constructor(
    readonly host: Host,
    readonly memory: Memory,
    readonly actions: ColourActions,
    readonly signal: AbortSignal,
  ) {
    this.panel.hidden = this.legend.element.hidden = true;
  }

  /** Gives a graph the chosen measure. If that fails, the graph is drawn by kind. */
  async apply(key: string, parts: Parts): Promise<void> {
    const { graph } = parts;
    const colouring = (!graph.compared && this.memory.state.colouring) || "kind";
    graph.measure = undefined;
    if (!this.#stop) fill(this.#outcome, []);
    try {
      const measure = await measureOf(colouring, this.memory.kept(key), () => parts.costs());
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
      const colouring = option.value as Colouring;
      option.disabled =
        needsRun(colouring) && !canProbe && !isMeasured(this.memory.kept(key), colouring);
      option.title = option.disabled ? "Needs a run: graphlens.show(model, inputs)" : "";
    }
    this.#select.disabled = !graph || graph.compared !== null;
    const colouring = graph?.measure?.colouring ?? "kind";
    if (!this.#stop) this.#select.value = colouring;
    this.#again.hidden = !canProbe || !needsRun(colouring) || Boolean(this.#stop);
    this.panel.hidden = !graph?.measure && !this.#outcome.hasChildNodes();
    this.legend.show(graph?.measure, palette);
    this.#table.show(graph?.measure, view?.root.tree.root);
    this.#showAge(key, colouring === "gradient" && !this.#stop);
  }

  /** Gradients depend on the weights, so they say when those have changed. */
  #showAge(key: string, isShown: boolean): void {
    const kept = () => this.memory.kept(key).amounts ?? [];
    const gradients = isShown ? kept().find(({ columns }) => columns.gradient) : undefined;
    if (gradients === this.#watched[0]) return;
    this.#watched[1].abort();
    this.#watched = [gradients, new AbortController()];
    fill(this.#stale, staleWords(gradients ?? {}));
    if (!gradients || !this.host.canProbe(key)) return;
    const signal = AbortSignal.any([this.#watched[1].signal, this.signal]);
    const probe = (question: object) => this.host.probe(question);
    onWeightsChanged(probe, gradients, this.legend.element, signal, () => {
      const amounts = kept().map((each) => ({ ...each, isStale: each === gradients }));
      this.memory.keep(key, { amounts });
      this.#refresh();
    });
  }

  async #choose(colouring: Colouring, isAgain = false): Promise<void> {
    this.#stop?.abort();
    this.#stop = undefined;
    const key = this.actions.key();
    const isDue = needsRun(colouring) && (isAgain || !isMeasured(this.memory.kept(key), colouring));
    if (isDue && !(await this.#run(key, colouring))) return;
    this.memory.note({ colouring });
    this.actions.act(async (navigator) => {
      await this.apply(this.actions.key(), navigator.parts);
      await navigator.layOutInPlace();
    });
  }

  /** Whether the run gave its numbers, and they are still wanted. */
  async #run(key: string, colouring: Colouring): Promise<boolean> {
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
