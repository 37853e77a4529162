// Runs dot for one view, in a worker that it borrows for each layout.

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

let workerUrl: string | undefined;
// Graphviz is slow to start, so the page keeps one worker that has started.
let idle: Worker | undefined;

function borrowed(): Worker {
  workerUrl ??= blobUrl(workerSource);
  const worker = idle ?? new Worker(workerUrl);
  idle = undefined;
  return worker;
}

function giveBack(worker: Worker): void {
  if (idle) return worker.terminate();
  idle = worker;
  worker.onmessage = null;
  worker.onerror = () => {
    if (idle === worker) idle = undefined;
  };
}

/** A worker starts Graphviz by itself. If none can run, the first layout finds that out. */
export function startWorker(): void {
  try {
    giveBack(borrowed());
  } catch {}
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
        worker = borrowed();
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
        giveBack(worker);
        if (data.json) resolve(data.json);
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
        const module = blobUrl(`${workerSource};export default dotWorker.runDot`);
        onMainThread = import(module)
          .then((loaded) => loaded.default)
          .finally(() => URL.revokeObjectURL(module));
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
      return result.then((json) => noted(source, json));
    },
    cancel() {
      cancellations++;
      abandon?.();
    },
  };
}
