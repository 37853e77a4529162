// Runs the graph on its example inputs, when asked: counts, the first NaN, and values and gradients.

import { button, fill, h } from "../../dom/elements.ts";
import type { Palette } from "../../plot/palette.ts";
import type { Graph } from "../../protocol/graph.ts";
import type { Answer, CachedChart, CachedResults, FirstNonFinite } from "../../protocol/schema.ts";
import type { Box } from "../../visible/tree.ts";
import { ValuesChart } from "./chart.ts";
import {
  countedMessage,
  foundMessage,
  messageOf,
  notesOf,
  running,
  staleMessage,
} from "./messages.ts";
import { ask, onWeightsChanged } from "./runs.ts";

export interface ProbeActions {
  reveal(id: string): void;
  /** Whether the graph in view has real example inputs, and a kernel to run it on them. */
  canProbe(): boolean;
  probe(question: object): Promise<Answer>;
  /** Hands the graph in view to `change`, then measures and draws its boxes again. */
  relabel(change: (graph: Graph) => void): void;
  /** The results of earlier runs of this graph. They survive a reload and a kernel restart. */
  cached(): CachedResults;
  cache(change: CachedResults): void;
  /** Aborts when the explorer closes. */
  signal(): AbortSignal;
}

type Kind = CachedChart["ask"];
type Wanted = Omit<CachedChart, "step" | "answer">;

/** The outputs that are arrays. A TensorList or a handle has nothing to draw. */
function arrayPorts(box: Box | undefined): number[] {
  const row = box?.row;
  const values = row && (row.op || /^#(in|out)\d+$/.test(row.id)) ? row.values : [];
  return values.flatMap(([, type], port) => (type.isArray ? [port] : []));
}

/** Returns the path of an op, or of a value that enters or leaves an op's box. */
export function pathOf(box: Box | undefined): string | undefined {
  return box?.row && (box.home?.prefix ?? "") + box.row.id;
}

export class ValuesPanel {
  readonly #outcome = h("div", { class: "outcome", role: "status" });
  /** The controls that run the whole graph. */
  readonly whole = h("div", { class: "inputs", role: "group", "aria-label": "Example inputs" });
  readonly #controls = h("div", "controls");
  readonly #summary = h("div", { role: "status" });
  /** The selected op's values. */
  readonly own = h("div", { class: "values", role: "group", "aria-label": "Values" });
  readonly #buttons = [
    button(
      "Count steps",
      { class: "tool", title: "Run the example inputs, and count steps and branches taken" },
      () =>
        this.#askOfWhole("count", "Counting steps", (ran) =>
          this.#showAnswer(countedMessage(ran), ran),
        ),
    ),
    button(
      "Find NaN or Inf",
      { class: "tool", title: "Run the example inputs, and find the first NaN or Inf" },
      () => this.#findNonFinite(),
    ),
  ];
  readonly #questions = h("div", "controls", this.#buttons);
  #search: CachedResults["search"];
  /** Aborts when the search in view is replaced or dismissed. */
  #searchLifetime = new AbortController();
  #chart: ValuesChart | undefined;
  #box: Box | undefined;
  #values: Answer | undefined;
  /** Once values are asked for they follow the selection, until they are hidden. */
  #kind: Kind | undefined;
  #wanted: Wanted | undefined;
  /** Aborts when the requested values are no longer needed. */
  #lifetime = new AbortController();
  #isAsking = false;
  #step = 0;
  /** The NaN or Inf whose op is about to be selected. */
  #pendingFinding: FirstNonFinite | undefined;

  constructor(readonly actions: ProbeActions) {
    fill(this.whole, [this.#questions, this.#outcome]);
  }

  show(box: Box | undefined, palette: Palette): void {
    const canProbe = this.actions.canProbe();
    const { search, chart } = this.actions.cached();
    const cached = chart && chart.path === pathOf(box) ? chart : undefined;
    this.#box = canProbe || cached ? box : undefined;
    this.whole.hidden = !canProbe && !search;
    this.#questions.hidden = this.#controls.hidden = !canProbe;
    this.own.hidden = !arrayPorts(this.#box).length;
    if (!canProbe) this.#kind = undefined;
    if (search && search !== this.#search) this.#showSearch(search);
    if (!search) this.#searchLifetime.abort();
    if (!search && (this.#search || !canProbe)) fill(this.#outcome, []);
    this.#search = search;
    if ((canProbe || cached) && !this.#chart) {
      this.#chart = new ValuesChart(this.actions.signal(), () => this.#cacheChart());
      fill(this.own, [this.#controls, this.#summary, this.#chart.element]);
    }
    this.#chart?.paint(palette);
    const pendingFinding =
      this.#pendingFinding?.path === box?.id ? this.#pendingFinding : undefined;
    if (pendingFinding) {
      this.#pendingFinding = undefined;
      this.#kind = "values";
      this.#requestValues({ port: pendingFinding.port, slice: -1 }, pendingFinding.row);
    } else if (cached && !this.#kind) {
      if (cached.answer !== this.#values) this.#restore(cached);
    } else if (this.#wanted?.path !== pathOf(box) || !this.#kind) {
      this.#requestValues({});
    }
  }

  #restore({ answer, step, ...wanted }: CachedChart): void {
    this.#kind = this.actions.canProbe() ? wanted.ask : undefined;
    this.#wanted = wanted;
    this.own.toggleAttribute("data-open", true);
    this.#showChart(answer, step);
  }

  #showChart(values: Answer, step: number): void {
    this.#values = values;
    this.#showSummary(values);
    this.#showControls();
    this.#chart?.show(values, step);
    this.#watchWeights(values, this.own, this.#lifetime, (stale) => {
      this.#values = stale;
      this.#cacheChart();
      this.#showSummary(stale);
    });
  }

  #showSummary(values: Answer): void {
    const again = this.actions.canProbe() && this.#wanted && this.#again(this.#wanted);
    this.own.toggleAttribute("data-stale", Boolean(values.isStale));
    fill(this.#summary, [
      ...staleMessage(values, again),
      h("p", "", values.summary),
      ...notesOf(values),
    ]);
  }

  #cacheChart(): void {
    const [wanted, answer, step] = [this.#wanted, this.#values, this.#chart?.step ?? 0];
    if (wanted && answer) this.actions.cache({ chart: { ...wanted, answer, step } });
  }

  #turn(kind: Kind | undefined): void {
    this.#kind = kind;
    this.#requestValues({});
  }

  /** Keeps the step and the example, so that two ops can be compared at one moment. */
  #requestValues(
    choice: Partial<Wanted>,
    step = this.#values ? this.#chart?.step : this.#step,
  ): void {
    const box = this.#box;
    const ports = arrayPorts(box);
    const port =
      ports.find((each) => box?.row?.values[each]?.[1].dtype.includes("float")) ?? ports[0];
    const slice = Math.max(0, this.#wanted?.slice ?? 0);
    const [kind, path] = [this.#kind, pathOf(box)];
    const isWanted = kind && path && port !== undefined;
    this.#wanted = isWanted ? { ask: kind, path, port, slice, ...choice } : undefined;
    // Without a kernel, a chart that is dropped could not be computed again.
    if (this.#values && this.actions.canProbe()) this.actions.cache({ chart: null });
    this.#lifetime.abort();
    this.#lifetime = new AbortController();
    this.#step = step ?? 0;
    // Another example of the same values takes the chart's place when it comes.
    if ((choice.slice ?? -1) < 0) {
      this.#values = undefined;
      this.#chart?.show(undefined);
    }
    this.own.toggleAttribute("data-open", Boolean(this.#wanted));
    this.own.toggleAttribute("data-stale", false);
    fill(this.#summary, [this.#wanted && running(`Computing the ${kind}`, this.#lifetime)]);
    this.#showControls();
    void this.#fetch();
  }

  /** One run at a time: a walk through the outline must not queue a run for each op. */
  async #fetch(): Promise<void> {
    const wanted = this.#wanted;
    if (!wanted || this.#isAsking) return;
    this.#isAsking = true;
    try {
      const values = await this.#ask(wanted, this.#lifetime);
      if (wanted === this.#wanted) {
        wanted.slice = values.slice ?? 0;
        this.#showChart(values, values.start ?? this.#step);
        this.#cacheChart();
      }
    } catch (error) {
      if (wanted === this.#wanted) fill(this.#summary, [messageOf(error), this.#again(wanted)]);
    }
    this.#isAsking = false;
    if (wanted !== this.#wanted) await this.#fetch();
  }

  #again({ port, slice }: Wanted): HTMLElement {
    return button("Run again", { class: "link" }, () => this.#requestValues({ port, slice }));
  }

  #watchWeights(
    result: Answer,
    element: HTMLElement,
    lifetime: AbortController,
    tell: (stale: Answer) => void,
  ): void {
    if (!this.actions.canProbe()) return;
    const signal = AbortSignal.any([lifetime.signal, this.actions.signal()]);
    onWeightsChanged(this.actions.probe, result, element, signal, () =>
      tell({ ...result, isStale: true }),
    );
  }

  async #ask(question: object, { signal }: AbortController): Promise<Answer> {
    const stop = AbortSignal.any([signal, this.actions.signal()]);
    const answer = await ask(this.actions.probe, question, stop);
    const counts = new Map(Object.entries(answer.counts ?? {}));
    if (counts.size) {
      this.actions.relabel((graph) => {
        // The user may have gone to another trace meanwhile.
        if (!this.actions.canProbe()) return;
        graph.overlay = counts;
        this.actions.cache({ counts: answer.counts });
      });
    }
    return answer;
  }

  #showControls(): void {
    const wanted = this.#wanted;
    const ports = arrayPorts(this.#box);
    const slices = this.#values?.slices ?? 1;
    const focused = this.#controls.querySelector(":focus")?.getAttribute("name");
    const numberIn = (event: Event) =>
      Math.max(0, Number((event.target as HTMLInputElement).value));
    const outputs = ports.map((port) => {
      const text = `${port}: ${this.#box?.row?.values[port]?.[0]}`;
      return h("option", { value: port, selected: port === wanted?.port || undefined }, text);
    });
    const hasFloats = this.#box?.row?.values.some(([, type]) => type.dtype.includes("float"));
    const toggle = (kind: Kind, title: string) =>
      button(
        `${wanted?.ask === kind ? "Hide" : "Show"} ${kind}`,
        { class: "tool", name: kind, title },
        () => this.#turn(wanted?.ask === kind ? undefined : kind),
      );
    fill(this.#controls, [
      toggle("values", "Runs the graph on the example inputs"),
      (hasFloats || wanted?.ask === "gradient") &&
        toggle("gradient", "How much the loss, or else the output, depends on this at each step"),
      wanted &&
        ports.length > 1 &&
        h(
          "select",
          {
            name: "port",
            "aria-label": "Output",
            onchange: (event: Event) => this.#requestValues({ port: numberIn(event) }),
          },
          outputs,
        ),
      slices > 1 &&
        h(
          "label",
          { title: "The index on the first axis that the heat map shows" },
          "Example ",
          h("input", {
            ...{ type: "number", name: "slice", min: 0, max: slices - 1, value: wanted?.slice },
            onchange: (event: Event) =>
              this.#requestValues({ port: wanted?.port, slice: Math.floor(numberIn(event)) }),
          }),
        ),
    ]);
    this.#controls
      .querySelector<HTMLElement>(`[name="${focused}"]`)
      ?.focus({ preventScroll: true });
  }

  async #askOfWhole(about: string, doing: string, use: (answer: Answer) => void): Promise<void> {
    if (this.whole.ariaBusy) return;
    this.whole.ariaBusy = "true";
    const stop = new AbortController();
    this.#forgetSearch();
    fill(this.#outcome, [running(doing, stop)]);
    await this.#ask({ ask: about }, stop).then(
      (answer) => this.actions.canProbe() && use(answer),
      (error) => this.#showAnswer([messageOf(error)], {}),
    );
    this.whole.ariaBusy = null;
  }

  #findNonFinite(): Promise<void> {
    return this.#askOfWhole("non-finite", "Looking for NaN or Inf", (search) => {
      this.actions.cache({ search });
      this.#showSearch(search);
      if (search.found?.[0]) this.#goToNonFinite(search.found[0]);
    });
  }

  #showSearch(search: Answer): void {
    this.#search = search;
    const again =
      this.actions.canProbe() &&
      button("Run again", { class: "link" }, () => this.#findNonFinite());
    const words = foundMessage(search, (each) => this.#goToNonFinite(each));
    this.#showAnswer([...staleMessage(search, again), ...words], search);
    this.#searchLifetime.abort();
    this.#searchLifetime = new AbortController();
    this.#watchWeights(search, this.whole, this.#searchLifetime, (stale) => {
      this.actions.cache({ search: stale });
      this.#showSearch(stale);
    });
  }

  #forgetSearch(): void {
    this.#searchLifetime.abort();
    if (this.#search) this.actions.cache({ search: null });
    this.#search = undefined;
    fill(this.#outcome, []);
  }

  #showAnswer(words: HTMLElement[], answer: Answer): void {
    const attributes = { class: "dismiss", "aria-label": "Dismiss" };
    const close = this.actions.canProbe() && button("×", attributes, () => this.#forgetSearch());
    fill(this.#outcome, [close, ...words, ...notesOf(answer)]);
  }

  #goToNonFinite(found: FirstNonFinite): void {
    if (this.actions.canProbe()) this.#pendingFinding = found;
    this.actions.reveal(found.path);
  }
}
