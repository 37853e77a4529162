// Resizes and hides the side bar, and moves it below the picture in a narrow output.

import { button, h } from "../dom/elements.ts";

const NARROW = 800;
// Charts need the whole height, so down to this width the side bar stays beside the picture for them.
const NARROW_WITH_CHARTS = 560;
const LEAST_SIZE = 140;
const LEAST_PICTURE = 200;
const KEY_STEP = 24;

export class Side {
  readonly element = h("div", "side");
  readonly divider = h("div", {
    class: "divider",
    role: "separator",
    tabindex: 0,
    "aria-label": "Resize the side panel",
  });
  readonly toggle = button(
    "◨",
    { class: "tool", title: "Side panel", "aria-label": "Side panel", "aria-pressed": true },
    () => this.choose(this.element.hidden === true),
  );

  constructor(
    readonly root: HTMLElement,
    readonly onChoice: (isShown: boolean) => void,
    signal: AbortSignal,
  ) {
    const observer = new ResizeObserver(() => this.measure());
    observer.observe(root);
    signal.addEventListener("abort", () => observer.disconnect());
    const charts = new MutationObserver(() => this.measure());
    charts.observe(this.element, { subtree: true, attributeFilter: ["data-open"] });
    this.divider.onpointerdown = (event) => {
      event.preventDefault();
      this.divider.setPointerCapture(event.pointerId);
    };
    this.divider.onpointermove = ({ pointerId, clientX, clientY }) => {
      if (!this.divider.hasPointerCapture(pointerId)) return;
      const { right, bottom } = root.getBoundingClientRect();
      this.#resize(this.#isBelow ? bottom - clientY : right - clientX);
    };
    this.divider.onkeydown = (event) => {
      const sign = { ArrowLeft: 1, ArrowUp: 1, ArrowRight: -1, ArrowDown: -1 }[event.key];
      if (!sign) return;
      event.preventDefault();
      this.#resize(this.#size + sign * KEY_STEP);
    };
  }

  measure(): void {
    const width = this.root.clientWidth;
    if (width) {
      const hasCharts = this.element.querySelector("[data-open]");
      this.root.toggleAttribute("data-narrow", width <= NARROW);
      this.root.toggleAttribute("data-below", width <= (hasCharts ? NARROW_WITH_CHARTS : NARROW));
    }
    this.divider.ariaOrientation = this.#isBelow ? "horizontal" : "vertical";
    this.divider.ariaValueNow = String(this.#size);
  }

  get #isBelow(): boolean {
    return this.root.hasAttribute("data-below");
  }

  get #size(): number {
    return this.#isBelow ? this.element.offsetHeight : this.element.offsetWidth;
  }

  #resize(wanted: number): void {
    const whole = this.#isBelow ? this.root.clientHeight : this.root.clientWidth;
    const size = Math.max(LEAST_SIZE, Math.min(wanted, whole - LEAST_PICTURE));
    this.root.style.setProperty(this.#isBelow ? "--side-height" : "--side-width", `${size}px`);
    this.measure();
  }

  choose(isShown: boolean): void {
    this.setShown(isShown);
    this.onChoice(isShown);
  }

  setShown(isShown: boolean): void {
    this.element.hidden = this.divider.hidden = !isShown;
    this.toggle.ariaPressed = String(isShown);
  }
}
