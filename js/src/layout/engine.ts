// Owns the worker that runs dot for one view.

import workerSource from "graphlens:worker";
import type { RunDot } from "./solver.ts";

const PATIENCE_MS = 20_000;

class WorkerUnavailable extends Error {}

function blobUrl(source: string): string {
  return URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
}

export function dotEngine(signal: AbortSignal): RunDot {
  const url = blobUrl(workerSource);
  let worker: Worker | undefined;
  let onMainThread: Promise<RunDot> | undefined;
  let queue: Promise<unknown> = Promise.resolve();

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
      worker.onerror = () => reject(new WorkerUnavailable());
      worker.onmessage = ({ data }) =>
        data.json ? resolve(data.json) : reject(new Error(data.error));
      worker.postMessage(source);
    }).finally(() => clearTimeout(timer));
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
  return (source) => {
    const result = queue.then(() => run(source));
    queue = result.catch(() => {});
    return result;
  };
}
