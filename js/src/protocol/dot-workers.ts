// Manages the workers that run dot. Graphviz is slow to start, so a page keeps one running.

export class DotWorkers {
  readonly #url: string;
  #idle: Worker | undefined;

  constructor(
    readonly script: Blob,
    readonly wasm: Uint8Array,
  ) {
    this.#url = URL.createObjectURL(script);
    try {
      this.giveBack(this.borrow());
    } catch {
      // If workers are not available, the first layout fails in the same way and handles it.
    }
  }

  borrow(): Worker {
    const worker = this.#idle ?? new Worker(this.#url);
    if (!this.#idle) worker.postMessage(this.wasm);
    this.#idle = undefined;
    return worker;
  }

  giveBack(worker: Worker): void {
    this.#idle?.terminate();
    this.#idle = worker;
    worker.onmessage = null;
    worker.onerror = () => {
      if (this.#idle === worker) this.#idle = undefined;
    };
  }
}
