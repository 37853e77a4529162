// Stores the view's state with the host, so that it survives a reload and goes into saved files.

import type { CachedResults, ViewState } from "../protocol/schema.ts";

const QUIET_MS = 200;

export class ViewStateStore {
  #isTouched = false;
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(
    public state: ViewState,
    root: HTMLElement,
    readonly send: () => void,
    signal: AbortSignal,
  ) {
    const touch = () => {
      this.#isTouched = true;
    };
    for (const name of ["pointerdown", "click", "keydown", "wheel", "input"])
      root.addEventListener(name, touch, { capture: true, passive: true, signal });
    // Send it now, because the user may next run a cell that saves the explorer.
    for (const name of ["pointerleave", "focusout"])
      root.addEventListener(name, () => this.#flush(), { signal });
    addEventListener("beforeunload", () => this.#flush(), { signal });
    signal.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  /**
   * Changes the state, and sends it only after user input. A message waits behind queued cells, and
   * would undo a selection that they make.
   */
  update(change: ViewState): void {
    this.state = { ...this.state, ...change };
    clearTimeout(this.#timer);
    this.#timer = this.#isTouched ? setTimeout(() => this.#flush(), QUIET_MS) : undefined;
  }

  cached(key: string): CachedResults {
    return this.state.cached?.[key] ?? {};
  }

  cache(key: string, change: CachedResults): void {
    this.update({ cached: { ...this.state.cached, [key]: { ...this.cached(key), ...change } } });
  }

  /** Stops sending changes until the next user input, so that the host's choice is not undone. */
  deferToHost(): void {
    this.#isTouched = false;
    this.update({});
  }

  #flush(): void {
    if (this.#timer === undefined) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.send();
  }
}
