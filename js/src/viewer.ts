// The large bundle: everything that draws. Both the widget and the exported page load it.

import { App } from "./app/app.ts";
import type { Viewer } from "./schema.ts";

export const mount: Viewer["mount"] = (element, host, signal) => {
  new App(element, host, signal);
};
