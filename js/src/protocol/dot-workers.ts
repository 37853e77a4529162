// The workers that run dot. Graphviz is slow to start, so a page keeps one that has started.

const LONGEST_HEAD_START_MS = 100;

export class DotWorkers {
  /** A worker needs the main thread for a moment before it runs by itself. */
  readonly started: Promise<unknown>;
  readonly #url: string;
  #idle: Worker | undefined;

  constructor(
    readonly script: Blob,
    readonly wasm: Uint8Array,
  ) {
    this.#url = URL.createObjectURL(script);
    this.started = new Promise((done) => {
      setTimeout(done, LONGEST_HEAD_START_MS);
      const worker = this.borrow();
      this.giveBack(worker);
      worker.onmessage = done;
      // If workers are not available, the first layout fails in the same way and handles it.
    }).catch(() => {});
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
