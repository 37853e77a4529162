// The anywidget module. It is sent with every explorer, so it only loads the viewer.

import type { AnyModel, AnyWidget } from "@anywidget/types";
import type { Host, Viewer } from "./protocol/host.ts";
import type { Offerings, Shown } from "./protocol/schema.ts";
import { gunzip, importViewer } from "./protocol/unpack.ts";

type State = {
  _viewer_id: string;
  _viewer: DataView;
  _catalog: Offerings;
  _graphs: { digests: Record<string, string>; data: Record<string, DataView> };
  _shown: Shown;
  _probed: string;
};
type Model = AnyModel<State>;
type Reply = { reply: string; key?: string; error?: string };

interface SharedViewer {
  packed: Promise<DataView>;
  supply(packed: DataView): void;
  isSupplied: boolean;
  loaded?: Promise<Viewer>;
}

// After a reload, the explorer that carries the viewer may start a moment later than this one.
const WAIT_FOR_CARRIER_MS = 500;

function sharedViewer(model: Model): SharedViewer {
  const page = globalThis as unknown as Record<symbol, SharedViewer>;
  const key = Symbol.for(`graphlens.viewer.${model.get("_viewer_id")}`);
  if (!page[key]) {
    let resolve: (packed: DataView) => void;
    const shared: SharedViewer = {
      packed: new Promise((done) => {
        resolve = done;
      }),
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
    model.send({ request, key });
  });
}

function kernelHost(model: Model, signal: AbortSignal): Host {
  return {
    fillsPage: false,
    catalog: () => model.get("_catalog"),
    shown: () => model.get("_shown"),
    setShown(shown) {
      model.set("_shown", shown);
      model.save_changes();
    },
    async graph(key, part) {
      const { digests, data } = model.get("_graphs");
      const sentAhead = part === "start" ? data[digests[key] ?? ""] : undefined;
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

async function start(model: Model, element: HTMLElement, signal: AbortSignal): Promise<void> {
  element.textContent = "graphlens is loading…";
  const shared = sharedViewer(model);
  const timer = setTimeout(() => {
    if (shared.isSupplied || signal.aborted) return;
    element.textContent =
      "graphlens is waiting for the kernel. If it has restarted, run this cell.";
    ask(model, "viewer", signal).then(shared.supply);
  }, WAIT_FOR_CARRIER_MS);
  try {
    shared.loaded ??= shared.packed.then(importViewer);
    const viewer = await shared.loaded;
    if (!signal.aborted) await viewer.mount(element, kernelHost(model, signal), signal);
  } catch (error) {
    element.textContent = `graphlens could not start in this browser: ${error}`;
  } finally {
    clearTimeout(timer);
  }
}

const widget: AnyWidget<State> = {
  initialize({ model }) {
    sharedViewer(model);
    // The page has it now, and a notebook that saves its widgets' state must not.
    if (model.get("_viewer")?.byteLength) model.send({ request: "forget viewer" });
  },
  render({ model, el }) {
    const lifetime = new AbortController();
    void start(model, el, lifetime.signal);
    return () => lifetime.abort();
  },
};

export default widget;
