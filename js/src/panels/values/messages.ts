// Builds the messages about a run's progress and results.

import { button, h } from "../../dom/elements.ts";
import type { Answer, Dated, FirstNonFinite } from "../../protocol/schema.ts";

export function running(doing: string, stop: AbortController): HTMLElement {
  const action = button("Stop", { class: "link" }, () => stop.abort());
  return h("p", "", h("span", "faint", `${doing}… `), action);
}

export function messageOf(error: unknown): HTMLElement {
  return h("p", "failed", error instanceof Error ? error.message : String(error));
}

export function staleMessage({ isStale }: Dated, again?: HTMLElement | false): HTMLElement[] {
  const words = h("b", "", "The weights have changed since this was run. ");
  return isStale ? [h("p", "", words, again)] : [];
}

export function notesOf({ notes = [] }: Answer): HTMLElement[] {
  return notes.map((note) => h("p", "faint", note));
}

export function countedMessage({ counts = {} }: Answer): HTMLElement[] {
  const text = Object.keys(counts).length
    ? "Each loop and branch in the picture now says how often it ran."
    : "This graph has no While and no branch. An unrolled loop has its count on its box.";
  return [h("p", "", text)];
}

export function foundMessage(
  { found = [] }: Answer,
  seek: (found: FirstNonFinite) => void,
): HTMLElement[] {
  if (!found.length) return [h("p", "", "No op gives a NaN or an Inf on the example inputs.")];
  return found.map((each) =>
    h(
      "div",
      "non-finite",
      h(
        "p",
        "",
        h("b", "", `${each.title}: `),
        button(each.name, { class: "link", title: each.path }, () => seek(each)),
        each.when && `, at ${each.when}`,
      ),
      each.source &&
        h(
          "p",
          { class: "cut", title: each.source.text },
          h("span", "faint", `${each.source.place} `),
          h("code", "", each.source.text),
        ),
    ),
  );
}
