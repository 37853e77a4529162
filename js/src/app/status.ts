// Runs changes to the picture one at a time, and says when it is complete or why it is not.

import { h } from "../panels/dom.ts";

const QUIET_MS = 500;

export class Status {
  readonly element = h("div", { class: "status", role: "status", hidden: true });
  #queue: Promise<void> = Promise.resolve();
  #jobs = 0;
  #waits = 0;
  #isDrawing = false;
  #message = "";
  #hasFailed = false;
  #isSlow = false;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(readonly root: HTMLElement) {
    root.dataset.state = "loading";
  }

  run(job: () => Promise<void>): void {
    this.#jobs++;
    this.#update();
    this.#queue = this.#queue.then(async () => {
      this.#message = "";
      this.#hasFailed = false;
      await job().catch((error) => this.fail(error));
      this.#jobs--;
      this.#update();
    });
  }

  /** Waits for data, whether it comes or fails. The caller then runs a job at once. */
  async waitFor(data: Promise<unknown>): Promise<void> {
    this.#waits++;
    this.#update();
    await data.catch(() => {});
    this.#waits--;
  }

  setDrawing(isDrawing: boolean): void {
    this.#isDrawing = isDrawing;
    this.#update();
  }

  say(message: string): void {
    this.#message = message;
    this.#update();
  }

  fail(error: unknown): void {
    this.#hasFailed = true;
    this.say(`This graph cannot be shown. ${error instanceof Error ? error.message : error}`);
  }

  #update(): void {
    const isWorking = this.#jobs + this.#waits > 0;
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
    const progress = this.#waits ? "Waiting for the kernel…" : "Laying out…";
    this.element.textContent = this.#isSlow ? progress : this.#message;
    this.element.hidden = !this.element.textContent;
    const settled = this.#hasFailed ? "error" : "ready";
    this.root.dataset.state = isWorking || this.#isDrawing ? "loading" : settled;
  }
}
