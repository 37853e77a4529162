// Runs changes to the picture one at a time, and says when it is complete or why it is not.

import { button, fill, h } from "../dom/elements.ts";
import { Cancelled } from "../layout/solver.ts";

const QUIET_MS = 500;

export class Status {
  readonly element = h("div", { class: "status", role: "status", hidden: true });
  #queue: Promise<void> = Promise.resolve();
  #jobs = 0;
  /** A function to cancel each pending wait. */
  readonly #waits = new Set<() => void>();
  #isDrawing = false;
  #message = "";
  #hasFailed = false;
  #again: (() => void) | undefined;
  #isSlow = false;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #shown = "";

  constructor(
    readonly root: HTMLElement,
    readonly waitsFor: () => string,
    readonly stopLayout: () => void,
  ) {
    root.dataset.state = "loading";
  }

  /** `again` gets a button if the user cancels a job that leaves nothing to look at. */
  run(job: () => Promise<void>, again?: () => void): void {
    this.#jobs++;
    this.#update();
    this.#queue = this.#queue.then(async () => {
      this.#message = "";
      this.#hasFailed = false;
      this.#again = undefined;
      await job().catch((error) => this.fail(error, again));
      this.#jobs--;
      this.#update();
    });
  }

  /** Waits for data, until it comes or fails or the user cancels. */
  async waitFor<T>(data: Promise<T>): Promise<T> {
    let giveUp = () => {};
    const cancelled = new Promise<never>((_, reject) => {
      giveUp = () => reject(new Cancelled());
    });
    this.#waits.add(giveUp);
    this.#update();
    try {
      return await Promise.race([data, cancelled]);
    } finally {
      this.#waits.delete(giveUp);
      // The caller may run a job at once, and the picture must not count as complete in between.
      setTimeout(() => this.#update());
    }
  }

  setDrawing(isDrawing: boolean): void {
    this.#isDrawing = isDrawing;
    this.#update();
  }

  say(message: string): void {
    this.#message = message;
    this.#update();
  }

  fail(error: unknown, again?: () => void): void {
    if (error instanceof Cancelled) {
      this.#again = again;
      this.#hasFailed = Boolean(again);
      this.say(again ? "Cancelled." : "");
    } else {
      this.#hasFailed = true;
      this.say(`This graph cannot be shown. ${error instanceof Error ? error.message : error}`);
    }
  }

  #cancel(): void {
    for (const giveUp of this.#waits) giveUp();
    this.stopLayout();
  }

  #update(): void {
    const isWorking = this.#jobs + this.#waits.size > 0;
    if (isWorking) {
      this.#timer ??= setTimeout(() => {
        this.#isSlow = true;
        this.#update();
      }, QUIET_MS);
    } else {
      clearTimeout(this.#timer);
      this.#timer = undefined;
      this.#isSlow = false;
    }
    const progress = this.#waits.size ? this.waitsFor() : "Laying out…";
    const text = this.#isSlow ? progress : this.#message;
    // Rebuilding the button would remove it from under the user's pointer.
    if (text !== this.#shown) {
      this.#shown = text;
      const again = this.#again && button("Try again", { class: "tool" }, this.#again);
      const cancel = button("Cancel", { class: "tool" }, () => this.#cancel());
      fill(this.element, [text, this.#isSlow ? cancel : again]);
    }
    this.element.hidden = !text;
    const settled = this.#hasFailed ? "error" : "ready";
    this.root.dataset.state = isWorking || this.#isDrawing ? "loading" : settled;
  }
}
