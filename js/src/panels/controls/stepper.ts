// The control that picks which step of an unrolled run is drawn.

import { h } from "../../dom/elements.ts";
import type { Box } from "../../visible/tree.ts";

export class Stepper {
  readonly #slider = h("input", {
    type: "range",
    min: 1,
    "aria-label": "Step of the unrolled loop",
  });
  readonly #number = h("input", { type: "number", min: 1, "aria-label": "Number of the step" });
  readonly #total = h("span");
  readonly element = h(
    "div",
    { class: "stepper", hidden: true },
    "Step",
    this.#number,
    this.#total,
    this.#slider,
  );
  #run: Box | undefined;

  /** `choose` asks for the step when its turn comes, so a drag skips those that it has passed. */
  constructor(choose: (run: Box, step: () => number) => void) {
    for (const input of [this.#slider, this.#number]) {
      input.oninput = () => {
        if (!this.#run || !input.value) return;
        this.#slider.value = input.value;
        if (input === this.#slider) this.#number.value = input.value;
        choose(this.#run, () => this.#slider.valueAsNumber - 1);
      };
    }
    this.#number.onblur = () => {
      this.#number.value = this.#slider.value;
    };
  }

  show(run: Box | undefined): void {
    const isInUse = run === this.#run && this.element.contains(document.activeElement);
    this.#run = run;
    this.element.hidden = !run;
    if (!run || isInUse) return;
    const steps = run.item.steps ?? 1;
    this.#total.textContent = `of ${steps.toLocaleString("en")}`;
    for (const input of [this.#slider, this.#number]) {
      input.max = String(steps);
      input.value = String(run.step + 1);
    }
  }
}
