// Loads the viewer for anywidget. It is sent with every explorer, so it does nothing else.

import type { AnyModel, AnyWidget } from "@anywidget/types";
import type { Host } from "./protocol/host.ts";
import type { CatalogPayload, Part, Shown } from "./protocol/schema.ts";
import { gunzip, importViewer } from "./protocol/unpack.ts";

type Viewer = typeof import("./viewer.ts");
type State = {
  _viewer_id: string;
  _viewer: DataView;
  _catalog: CatalogPayload;
  _graphs: {
    digests: Record<string, string>;
    data: Record<string, Partial<Record<Part, DataView>>>;
  };
  _shown: Shown;
  _probed: string;
  _wants_snapshot: boolean;
};
type Model = AnyModel<State>;
type Reply = { reply: string; key?: string; error?: string };

interface SharedViewer {
  loaded: Promise<Viewer>;
  supply(packed: DataView): void;
  isSupplied: boolean;
}

// After a reload, the explorer that carries the viewer may start a moment later than this one.
const WAIT_FOR_CARRIER_MS = 500;
const FIRST_SNAPSHOT_MS = 400;
const NEXT_SNAPSHOT_MS = 30;
const LONGEST_WAIT_MS = 5000;
const KERNEL_IS_GONE = "The kernel has restarted or stopped. Run this cell again.";

function sharedViewer(model: Model): SharedViewer {
  const page = globalThis as unknown as Record<symbol, SharedViewer>;
  const key = Symbol.for(`graphlens.viewer.${model.get("_viewer_id")}`);
  if (!page[key]) {
    let resolve: (packed: DataView) => void;
    const shared: SharedViewer = {
      loaded: new Promise<DataView>((done) => {
        resolve = done;
      }).then(importViewer) as Promise<Viewer>,
      isSupplied: false,
      supply(packed) {
        shared.isSupplied = true;
        resolve(packed);
      },
    };
    page[key] = shared;
  }
  if (model.get("_viewer")?.byteLength) page[key].supply(model.get("_viewer"));
  return page[key];
}

/** Returns false if the kernel that made this widget is gone, as after a restart. */
function trySend(send: () => void): boolean {
  try {
    send();
    return true;
  } catch {
    return false;
  }
}

function ask(model: Model, request: string, signal: AbortSignal, key = ""): Promise<DataView> {
  return new Promise((resolve, reject) => {
    const stop = () => model.off("msg:custom", listen);
    const listen = (message: Reply, buffers: DataView[]) => {
      if (message.reply !== request || message.key !== key) return;
      stop();
      if (buffers[0]) resolve(buffers[0]);
      else reject(new Error(message.error));
    };
    model.on("msg:custom", listen);
    signal.addEventListener("abort", stop);
    if (trySend(() => model.send({ request, key }))) return;
    stop();
    reject(new Error(KERNEL_IS_GONE));
  });
}

function kernelHost(model: Model, signal: AbortSignal): Host {
  return {
    fillsPage: false,
    catalog: () => model.get("_catalog"),
    shown: () => model.get("_shown"),
    setShown(shown) {
      model.set("_shown", shown);
      trySend(() => model.save_changes());
    },
    async graph(key, part) {
      const { digests, data } = model.get("_graphs");
      const sentAhead = data[digests[key] ?? ""]?.[part];
      return gunzip(sentAhead ?? (await ask(model, part, signal, key)));
    },
    canProbe: (key) => Boolean(key) && key === model.get("_probed"),
    probe: async (question) =>
      JSON.parse(await gunzip(await ask(model, "values", signal, JSON.stringify(question)))),
    onChange(what, listener) {
      model.on(`change:_${what}`, listener);
      signal.addEventListener("abort", () => model.off(`change:_${what}`, listener));
    },
  };
}

async function loadedViewer(model: Model, signal: AbortSignal, onWait = () => {}): Promise<Viewer> {
  const shared = sharedViewer(model);
  const timer = setTimeout(() => {
    if (shared.isSupplied || signal.aborted) return;
    onWait();
    ask(model, "viewer", signal).then(shared.supply);
  }, WAIT_FOR_CARRIER_MS);
  return shared.loaded.finally(() => clearTimeout(timer));
}

/** True while the live picture is still drawing. One with no size would never finish. */
function isStillDrawing(view: HTMLElement): boolean {
  const isSettled = view.querySelector("[data-state=ready], [data-state=error], .textpoint");
  return view.clientWidth > 0 && !isSettled;
}

/** Sends the kernel an SVG to save in the notebook, even for an output that is off screen. */
function sendSnapshots(model: Model, views: Set<HTMLElement>, signal: AbortSignal): void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  let isDrawing = false;
  const host = kernelHost(model, signal);
  async function send(): Promise<void> {
    const shown = host.shown();
    if (isDrawing || signal.aborted || !shown.key || !model.get("_wants_snapshot")) return;
    isDrawing = true;
    // Without a picture, the notebook keeps the outline.
    const svg = await loadedViewer(model, signal)
      .then(async (viewer) => {
        const deadline = Date.now() + LONGEST_WAIT_MS;
        do await new Promise((resume) => setTimeout(resume, NEXT_SNAPSHOT_MS));
        while ([...views].some(isStillDrawing) && Date.now() < deadline);
        return viewer.snapshot(host, shown);
      })
      .catch(() => "");
    isDrawing = false;
    if (signal.aborted) return;
    trySend(() => model.send({ request: "snapshot", svg, shown }));
    if (shown !== host.shown()) sendIn(NEXT_SNAPSHOT_MS);
  }
  function sendIn(delay: number): void {
    clearTimeout(timer);
    timer = setTimeout(send, delay);
  }
  model.on("change:_wants_snapshot", () => sendIn(FIRST_SNAPSHOT_MS));
  host.onChange("shown", () => sendIn(NEXT_SNAPSHOT_MS));
  sendIn(FIRST_SNAPSHOT_MS);
}

async function start(model: Model, element: HTMLElement, signal: AbortSignal): Promise<void> {
  element.textContent = "graphlens is loading…";
  // This class hides the static output that is saved in the notebook.
  element.classList.add("graphlens-live");
  try {
    const viewer = await loadedViewer(model, signal, () => {
      element.textContent =
        "graphlens is waiting for the kernel. If it has restarted, run this cell.";
    });
    if (!signal.aborted) await viewer.mount(element, kernelHost(model, signal), signal);
  } catch (error) {
    element.textContent = `graphlens could not start in this browser: ${error}`;
  }
}

const widget: AnyWidget<State> = () => {
  const views = new Set<HTMLElement>();
  return {
    initialize({ model }) {
      sharedViewer(model);
      // The page has it now, and a notebook that saves its widgets' state must not.
      if (model.get("_viewer")?.byteLength) model.send({ request: "forget viewer" });
      // A preload widget brings the viewer and nothing else.
      if (!model.get("_shown")) return;
      const lifetime = new AbortController();
      sendSnapshots(model, views, lifetime.signal);
      return () => lifetime.abort();
    },
    render({ model, el }) {
      const lifetime = new AbortController();
      views.add(el);
      void start(model, el, lifetime.signal);
      return () => {
        views.delete(el);
        lifetime.abort();
      };
    },
  };
};

export default widget;
