// What the model file holds besides its graphs: signatures, variables, tables and assets.

import { andMore, h } from "../../dom/elements.ts";
import type { FileContents } from "../../protocol/schema.ts";

const MOST_ROWS = 500;
// A longer listing starts folded.
const FEW_ROWS = 4;

export function fileContents({ name, description, listings }: FileContents): HTMLElement {
  const parts = listings.map(([title, rows]) => {
    const shown = rows
      .slice(0, MOST_ROWS)
      .map(([key, text]) => h("div", "listed", h("b", "", key), " ", h("span", "faint", text)));
    return h(
      "details",
      { open: rows.length <= FEW_ROWS || undefined },
      h("summary", "", title, h("span", "faint", ` ${rows.length}`)),
      shown,
      andMore(rows.length - shown.length, "; graphlens info --json lists them all"),
    );
  });
  return h("div", "facts", h("b", "", name), h("p", "faint", description), parts);
}
