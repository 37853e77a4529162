// Draws the charts of one op's values, and the slider over its steps.

import type { Data, Layout, PlotData, Shape } from "plotly.js";
import { fill, h } from "../../dom/elements.ts";
import { FONT } from "../../layout/text.ts";
import { purge, withPlotly } from "../../plot/library.ts";
import type { Palette } from "../../plot/palette.ts";
import type { Charts, Figure } from "../../protocol/schema.ts";

const CONFIG = { displayModeBar: false, typesetMath: false, showTips: false };
// In a low panel the charts shrink, to no less than this share of their height.
const LEAST_SHARE = 0.7;

export class ValuesChart {
  readonly #plot = h("div", { role: "img", "aria-label": "Chart of the values at each step" });
  readonly #profile = h("div", { role: "img", "aria-label": "Chart of the values at this step" });
  readonly #slider = h("input", {
    type: "range",
    min: 0,
    "aria-label": "Step",
    oninput: () => this.#turn(),
  });
  readonly #reading = h("p", "reading");
  readonly element = h("div", "chart", this.#reading, this.#slider, this.#plot, this.#profile);
  #values: Charts | undefined;
  #palette: Palette | undefined;
  #width = 0;
  #share = 1;
  readonly #observer = new ResizeObserver(() => {
    const { clientWidth } = this.element;
    if (clientWidth && (clientWidth !== this.#width || this.#fittingShare() !== this.#share)) {
      this.#draw();
      this.#scrollToCharts();
    }
  });

  constructor(
    signal: AbortSignal,
    readonly onStep: () => void,
    /** Whether the panel scrolls to the charts when they appear. */
    readonly scrolls = true,
  ) {
    this.#observer.observe(this.element);
    signal.addEventListener("abort", () => {
      this.#observer.disconnect();
      this.show(undefined);
    });
  }

  /** The step that the slider is at. */
  get step(): number {
    return this.#values?.steps?.[this.#slider.valueAsNumber]?.start ?? 0;
  }

  show(values: Charts | undefined, step = 0): void {
    this.#values = values;
    for (const each of [this.#plot, this.#profile]) void purge(each);
    const steps = values?.steps ?? [];
    this.element.hidden = !steps.length;
    // Space for a second line, which would otherwise move the chart while the slider is dragged.
    this.#reading.style.minHeight = values?.figure && steps.length > 1 ? "calc(2lh + 3px)" : "";
    this.#plot.hidden = !values?.figure;
    this.#profile.hidden = !values?.profile;
    this.#slider.hidden = steps.length < 2;
    this.#slider.max = String(steps.length - 1);
    this.#slider.valueAsNumber = steps.findLastIndex((each) => each.start <= step);
    this.#draw();
    if (this.#panel) this.#observer.observe(this.#panel);
    this.#scrollToCharts();
  }

  paint(palette: Palette): void {
    if (palette === this.#palette) return;
    this.#palette = palette;
    this.#draw();
  }

  get #panel(): Element | null {
    return this.element.closest(".graphlens-scrolls");
  }

  /** The height that the panel has for the charts, with their controls and the op's name. */
  #space(): number {
    const title = this.#panel?.querySelector(".graphlens-title")?.clientHeight ?? 0;
    return (this.#panel?.clientHeight ?? 0) - title - 4;
  }

  #fittingShare(): number {
    const { figure, profile } = this.#values ?? {};
    if (!figure || !this.#panel?.clientHeight) return this.#share;
    const wanted = (figure.layout.height ?? 0) + (profile?.layout.height ?? 0);
    const controls = (this.element.parentElement as Element).getBoundingClientRect().top;
    const above = this.#plot.getBoundingClientRect().top - controls;
    return Math.max(LEAST_SHARE, Math.min(1, Math.floor(this.#space() - above) / wanted));
  }

  /** Scrolls the panel to the end of the charts, unless the user is reading about a NaN above. */
  #scrollToCharts(): void {
    const panel = this.#panel;
    if (!panel || !this.scrolls || !this.#values?.figure) return;
    if (panel.querySelector(".graphlens-non-finite")) return;
    const { top, bottom } = this.element.getBoundingClientRect();
    // Where not all of them fit, the first is the one to keep.
    const end = Math.min(bottom, top + this.#space());
    panel.scrollTop += Math.ceil(end - panel.getBoundingClientRect().bottom) + 2;
  }

  #turn(): void {
    this.#draw();
    this.onStep();
  }

  #draw(): void {
    const { steps = [], figure, profile } = this.#values ?? {};
    const index = this.#slider.valueAsNumber;
    const step = steps[index];
    // JupyterLab hides the page for a moment while it changes its theme.
    this.#width = this.element.clientWidth || this.#width;
    if (!step) return;
    this.#slider.ariaValueText = `${step.label}: ${step.text}`;
    fill(this.#reading, [steps.length > 1 && h("b", "", `${step.label}: `), step.text]);
    if (!figure || !this.#width) return;
    this.#share = this.#fittingShare();
    const shapes = [...(figure.layout.shapes ?? []), ...this.#cursor(step.start, figure)];
    void this.#react(this.#plot, figure, figure.data, { shapes }).then((plot) => {
      plot.removeAllListeners("plotly_click");
      plot.on("plotly_click", ({ points }) => {
        this.#slider.valueAsNumber = steps.findIndex((each) => each.start === points[0]?.x);
        this.#turn();
      });
    });
    const map = figure.data.find((trace) => trace.name === "values") as PlotData | undefined;
    if (!profile || !map) return;
    const y = (map.z as number[][]).map((row) => row[index] ?? null);
    const annotations = [{ ...profile.layout.annotations?.[0], text: `At ${step.label}` }];
    void this.#react(this.#profile, profile, [{ ...profile.data[0], y } as Data], { annotations });
  }

  /** Draws the cursor as dots on a background-coloured line, so that it shows on a heat map. */
  #cursor(x: number, { layout }: Figure): Partial<Shape>[] {
    const lines = [
      { width: 1.5, color: this.#palette?.background },
      { width: 1.5, color: this.#palette?.text, dash: "dot" as const },
    ];
    return [layout.yaxis, layout.yaxis2].flatMap((axis) => {
      const [y0, y1] = axis?.domain ?? [];
      const place = { type: "line", x0: x, x1: x, yref: "paper", y0, y1 } as const;
      return axis?.domain ? lines.map((line) => ({ ...place, line })) : [];
    });
  }

  #react(element: HTMLElement, figure: Figure, data: Data[], more: Partial<Layout>) {
    // Plotly writes its ranges into the layout that it is given.
    const layout = structuredClone(figure.layout);
    const font = { ...layout.font, family: FONT, color: this.#palette?.faint };
    const size = { width: this.#width, height: Math.floor((layout.height ?? 0) * this.#share) };
    element.style.height = `${size.height}px`;
    const whole = { ...layout, ...more, font, ...size };
    return withPlotly((plotly) => plotly.react(element, data, whole, CONFIG));
  }
}
