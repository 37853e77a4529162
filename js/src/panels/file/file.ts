// Lists what the model file holds besides its graphs: signatures, variables, tables and assets.

import { copyButton } from "../../dom/copy.ts";
import { andMore, h } from "../../dom/elements.ts";
import { breakable } from "../../dom/words.ts";
import type { FileContents } from "../../protocol/schema.ts";

const MOST_ROWS = 500;
// A longer listing starts folded.
const FEW_ROWS = 4;

function commandRow(key: string, command: string): HTMLElement {
  const copy = copyButton(command, "Copy the command");
  const code = h("div", "code", h("code", "", breakable(command)));
  return h("div", "listed command", h("div", "line", h("b", "", key), copy), code);
}

export function fileContents({ name, description, listings }: FileContents): HTMLElement {
  const parts = listings.map(([title, rows, commands]) => {
    const shown = rows
      .slice(0, MOST_ROWS)
      .map(([key, text]) =>
        commands.includes(key)
          ? commandRow(key, text)
          : h(
              "div",
              "listed",
              h("b", "", breakable(key)),
              " ",
              h("span", "faint", breakable(text)),
            ),
      );
    return h(
      "details",
      { open: rows.length <= FEW_ROWS || undefined },
      h("summary", "", title, h("span", "faint", ` ${rows.length}`)),
      shown,
      andMore(rows.length - shown.length, "; graphlens info --json lists them all"),
    );
  });
  return h("div", "facts", h("b", "", breakable(name)), h("p", "faint", description), parts);
}
