// Keeps the view with the host, so that it survives a reload and goes into what is saved.

import type { CachedResults, ViewState } from "../protocol/schema.ts";

const QUIET_MS = 200;

export class Memory {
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
    // The user may be on the way to a cell that saves the explorer.
    for (const name of ["pointerleave", "focusout"])
      root.addEventListener(name, () => this.#flush(), { signal });
    addEventListener("beforeunload", () => this.#flush(), { signal });
    signal.addEventListener("abort", () => clearTimeout(this.#timer));
  }

  /** Only the user's doing is sent: it waits behind queued cells, and would undo what they select. */
  note(change: ViewState): void {
    this.state = { ...this.state, ...change };
    clearTimeout(this.#timer);
    this.#timer = this.#isTouched ? setTimeout(() => this.#flush(), QUIET_MS) : undefined;
  }

  kept(key: string): CachedResults {
    return this.state.kept?.[key] ?? {};
  }

  keep(key: string, change: CachedResults): void {
    this.note({ kept: { ...this.state.kept, [key]: { ...this.kept(key), ...change } } });
  }

  /** The host has spoken, and has the last word until the user does something. */
  yieldToHost(): void {
    this.#isTouched = false;
    this.note({});
  }

  #flush(): void {
    if (this.#timer === undefined) return;
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.send();
  }
}
