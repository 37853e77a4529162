// Starts the viewer in an exported page, from the data in that page.

import type { Host } from "./protocol/host.ts";
import type { CatalogPayload, Part, Shown } from "./protocol/schema.ts";
import { gunzip, importViewer } from "./protocol/unpack.ts";

interface Embedded {
  catalog: CatalogPayload;
  shown: Shown;
  digests: Record<string, string>;
  graphs: Record<string, Partial<Record<Part, string>>>;
  errors: Record<string, string>;
  viewer: string;
}

function decode(base64: string): Uint8Array {
  // Where the browser has it, this is ten times faster.
  const { fromBase64 } = Uint8Array as { fromBase64?: (text: string) => Uint8Array };
  if (fromBase64) return fromBase64(base64);
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

const data: Embedded = JSON.parse(document.getElementById("graphlens-data")?.textContent ?? "");
// The history entry outlives a reload, after which the file may hold something else.
const stamp = JSON.stringify([data.digests, data.shown]);
if (history.state?.stamp === stamp) data.shown = history.state.shown;
const host: Host = {
  fillsPage: true,
  catalog: () => data.catalog,
  shown: () => data.shown,
  setShown(shown) {
    data.shown = shown;
    history.replaceState({ stamp, shown }, "");
  },
  async graph(key, part) {
    const packed = data.graphs[data.digests[key] ?? ""]?.[part];
    if (!packed) throw new Error(data.errors[key] ?? "This graph is not in the saved page.");
    return gunzip(decode(packed));
  },
  canProbe: () => false,
  probe: () => Promise.reject(new Error("A saved page has no kernel to run the graph.")),
  onChange() {},
};

const element = document.body.appendChild(document.createElement("div"));
const viewer = await importViewer(decode(data.viewer));
await viewer.mount(element, host, new AbortController().signal);
