// Owns the worker that runs dot for one view.

import workerSource from "graphlens:worker";
import type { RunDot } from "./solver.ts";
import { Cancelled } from "./solver.ts";

const PATIENCE_MS = 20_000;
const MOST_RECENT_LETTERS = 10_000_000;

class WorkerUnavailable extends Error {}

function blobUrl(source: string): string {
  return URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
}

// What dot has lately answered on this page. A notebook's kept picture asks the same again.
const recent = new Map<string, string>();
let recentLength = 0;

export function recentLayout(source: string): string | undefined {
  return recent.get(source);
}

function noted(source: string, json: string): string {
  if (recentLength > MOST_RECENT_LETTERS) {
    recent.clear();
    recentLength = 0;
  }
  recent.set(source, json);
  recentLength += source.length + json.length;
  return json;
}

export interface Engine {
  run: RunDot;
  /** Ends the layout that is running, and those that wait. */
  cancel(): void;
}

export function dotEngine(signal: AbortSignal): Engine {
  const url = blobUrl(workerSource);
  let worker: Worker | undefined;
  let onMainThread: Promise<RunDot> | undefined;
  let queue: Promise<unknown> = Promise.resolve();
  let cancellations = 0;
  let abandon: (() => void) | undefined;

  function stop(): void {
    worker?.terminate();
    worker = undefined;
  }

  function inWorker(source: string): Promise<string> {
    let timer: ReturnType<typeof setTimeout>;
    return new Promise<string>((resolve, reject) => {
      try {
        worker ??= new Worker(url);
      } catch {
        return reject(new WorkerUnavailable());
      }
      timer = setTimeout(() => {
        stop();
        reject(new Error("dot took too long."));
      }, PATIENCE_MS);
      abandon = () => {
        stop();
        reject(new Cancelled());
      };
      worker.onerror = () => reject(new WorkerUnavailable());
      worker.onmessage = ({ data }) =>
        data.json ? resolve(data.json) : reject(new Error(data.error));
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
        stop();
        const module = blobUrl(`${workerSource};export default dotWorker.runDot`);
        onMainThread = import(module)
          .then((loaded) => loaded.default)
          .finally(() => URL.revokeObjectURL(module));
      }
    }
    return (await onMainThread)(source);
  }

  signal.addEventListener("abort", () => {
    stop();
    URL.revokeObjectURL(url);
  });
  return {
    run(source) {
      const before = cancellations;
      const result = queue.then(() =>
        before === cancellations ? run(source) : Promise.reject(new Cancelled()),
      );
      queue = result.catch(() => {});
      return result.then((json) => noted(source, json));
    },
    cancel() {
      cancellations++;
      abandon?.();
    },
  };
}
