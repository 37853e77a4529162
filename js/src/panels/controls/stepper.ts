// Lets the user pick which step of an unrolled run, or which folded copy, is drawn.

import { grouped, h } from "../../dom/elements.ts";
import type { Box } from "../../visible/tree.ts";

export class Stepper {
  readonly #slider = h("input", { type: "range" });
  readonly #number = h("input", { type: "number" });
  readonly #noun = h("span");
  readonly #total = h("span");
  readonly element = h(
    "div",
    { class: "stepper", hidden: true },
    this.#noun,
    this.#number,
    this.#total,
    this.#slider,
  );
  #run: Box | undefined;

  /** `choose` reads the step only when it runs, so a drag skips the steps that it has passed. */
  constructor(choose: (run: Box, step: () => number) => void) {
    for (const input of [this.#slider, this.#number]) {
      input.oninput = () => {
        if (!this.#run || !input.value) return;
        this.#slider.value = input.value;
        if (input === this.#slider) this.#number.value = input.value;
        choose(this.#run, () => this.#slider.valueAsNumber - Number(this.#slider.min));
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
    const steps = run.choices;
    const noun = run.item.steps
      ? "Step"
      : run.parent?.item.role === "optimizer"
        ? "Weight"
        : run.item.copy_numbers
          ? "Block"
          : "Copy";
    this.#noun.textContent = noun;
    this.#slider.ariaLabel = run.item.steps ? "Step of the unrolled loop" : `${noun} to show`;
    this.#number.ariaLabel = `Number of the ${noun.toLowerCase()}`;
    // Steps count from 0, as in Python and in the charts. Blocks count as their titles do.
    const first = run.item.steps ? 0 : (run.item.copy_numbers?.[0] ?? 1);
    const last = steps - 1 + first;
    this.#total.textContent = `of ${first === 1 ? "" : `${first} to `}${grouped(last)}`;
    for (const input of [this.#slider, this.#number]) {
      input.min = String(first);
      input.max = String(last);
      input.value = String(run.step + first);
    }
  }
}
