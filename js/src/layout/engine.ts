// Runs dot for one view, in a worker that it borrows for each layout.

import type { DotWorkers } from "../protocol/dot-workers.ts";
import type { RunDot } from "./solver.ts";
import { Cancelled } from "./solver.ts";

const PATIENCE_MS = 20_000;
const MOST_RECENT_LETTERS = 10_000_000;

class WorkerUnavailable extends Error {}

// dot's recent results on this page. The SVG that is saved in a notebook needs the same layouts.
const recent = new Map<string, string>();
let recentLength = 0;

export function recentLayout(source: string): string | undefined {
  return recent.get(source);
}

function noted(source: string, svg: string): string {
  if (recentLength > MOST_RECENT_LETTERS) {
    recent.clear();
    recentLength = 0;
  }
  recent.set(source, svg);
  recentLength += source.length + svg.length;
  return svg;
}

export interface Engine {
  run: RunDot;
  /** Ends the layout that is running, and those that wait. */
  cancel(): void;
}

let workers: DotWorkers;

export function useWorkers(given: DotWorkers): void {
  workers = given;
}

async function inMainThread(): Promise<RunDot> {
  const parts = [workers.script, ";export default dotWorker"];
  const url = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
  const loaded = await import(url).finally(() => URL.revokeObjectURL(url));
  loaded.default.supplyWasm(workers.wasm);
  return loaded.default.runDot;
}

export function dotEngine(signal: AbortSignal): Engine {
  let onMainThread: Promise<RunDot> | undefined;
  let queue: Promise<unknown> = Promise.resolve();
  let cancellations = 0;
  let abandon: (() => void) | undefined;

  function inWorker(source: string): Promise<string> {
    let timer: ReturnType<typeof setTimeout>;
    return new Promise<string>((resolve, reject) => {
      let worker: Worker;
      try {
        worker = workers.borrow();
      } catch {
        return reject(new WorkerUnavailable());
      }
      const end = (error: Error) => {
        worker.terminate();
        reject(error);
      };
      timer = setTimeout(() => end(new Error("dot took too long.")), PATIENCE_MS);
      abandon = () => end(new Cancelled());
      worker.onerror = () => end(new WorkerUnavailable());
      worker.onmessage = ({ data }) => {
        workers.giveBack(worker);
        if (data.svg) resolve(data.svg);
        else reject(new Error(data.error));
      };
      worker.postMessage(source);
    }).finally(() => {
      clearTimeout(timer);
      abandon = undefined;
    });
  }

  async function run(source: string): Promise<string> {
    signal.throwIfAborted();
    if (!onMainThread) {
      try {
        return await inWorker(source);
      } catch (error) {
        if (!(error instanceof WorkerUnavailable)) throw error;
        onMainThread = inMainThread();
      }
    }
    return (await onMainThread)(source);
  }

  signal.addEventListener("abort", () => abandon?.());
  return {
    run(source) {
      const before = cancellations;
      const result = queue.then(() =>
        before === cancellations ? run(source) : Promise.reject(new Cancelled()),
      );
      queue = result.catch(() => {});
      return result.then((svg) => noted(source, svg));
    },
    cancel() {
      cancellations++;
      abandon?.();
    },
  };
}
