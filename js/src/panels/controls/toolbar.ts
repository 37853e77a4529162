// Builds the bar above the picture, the breadcrumbs under it and the zoom buttons beside it.

import { button, fill, h } from "../../dom/elements.ts";
import { breakable } from "../../dom/words.ts";
import type { CatalogPayload, GraphRow } from "../../protocol/schema.ts";
import type { Box } from "../../visible/tree.ts";
import { nameOf } from "../../visible/tree.ts";

export interface ToolbarActions {
  choose(key: string): void;
  showEveryOp(isOn: boolean): void;
  focus(box: Box): void;
  zoom(direction: 1 | -1): void;
  fit(): void;
  closeAll(): void;
  save(format: "svg" | "png"): void;
  switchTheme(): void;
  fullScreen(): void;
}

/** Returns a graph's name, whether it is in the list or was reached through a call site. */
export function graphRowFor(catalog: CatalogPayload, key: string): GraphRow | undefined {
  const listed = catalog.entries.find((entry) => entry.key === key);
  if (listed) return listed;
  for (const site of catalog.sites) {
    const compared = site.history.find((each) => each.comparison === key);
    if (compared) {
      const note = `trace ${compared.number} against the nearest earlier one`;
      return { key, name: site.function, signature: "", note, group: "" };
    }
    const trace = site.history.find((each) => each.key === key);
    const note = `trace ${trace?.number} of ${site.traces} at ${site.place}`;
    if (trace) return { key, name: site.function, signature: trace.signature, note, group: "" };
  }
  const timed = catalog.run?.graphs.find((each) => each.key === key);
  return timed && { key, name: timed.name, signature: "", note: timed.note, group: "" };
}

const titleOf = ({ name, signature, note }: GraphRow) =>
  `${name}${signature}${note && ` · ${note}`}`;

export class Toolbar {
  readonly element: HTMLElement;
  readonly tools: HTMLElement;
  readonly zoomButtons: HTMLElement;
  readonly breadcrumbs = h("nav", {
    class: "breadcrumbs",
    "aria-label": "Breadcrumbs",
    hidden: true,
  });
  readonly #chooser = h("select", { "aria-label": "Graph to show" });
  // A select cuts its text inside a word, so this is drawn in its place.
  readonly #title = h("div", { class: "cut", "aria-hidden": true });
  readonly #everyOp = h("input", { type: "checkbox" });
  #listed = "";
  #place: Box | undefined;

  constructor(
    readonly actions: ToolbarActions,
    search: HTMLElement,
  ) {
    const tool = (label: string, name: string, act: () => void) =>
      button(label, { class: "tool", title: name, "aria-label": name }, act);
    this.#chooser.onchange = () => actions.choose(this.#chooser.value);
    this.#everyOp.onchange = () => actions.showEveryOp(this.#everyOp.checked);
    const explained = "Also show constants, variable reads, shape arithmetic and dead ops";
    this.tools = h(
      "div",
      { class: "tools", "aria-label": "Save and view" },
      tool("SVG", "Save as SVG", () => actions.save("svg")),
      tool("PNG", "Save as PNG", () => actions.save("png")),
      tool("◐", "Switch between light and dark", actions.switchTheme),
      tool("⤢", "Full screen", actions.fullScreen),
    );
    this.element = h(
      "div",
      "toolbar",
      h("div", "chooser", this.#chooser, this.#title),
      search,
      h("label", { title: explained }, this.#everyOp, "All ops"),
      this.tools,
    );
    this.zoomButtons = h(
      "div",
      { class: "zoom", "aria-label": "Zoom" },
      tool("+", "Zoom in", () => actions.zoom(1)),
      tool("−", "Zoom out", () => actions.zoom(-1)),
      tool("Fit", "Fit", actions.fit),
      tool("⊟", "Close all boxes", actions.closeAll),
    );
  }

  showEntries(catalog: CatalogPayload, current: GraphRow | undefined): void {
    const isListed = catalog.entries.some((entry) => entry.key === current?.key);
    const entries = isListed || !current ? catalog.entries : [...catalog.entries, current];
    const layout = JSON.stringify(entries.map(({ key, group }) => [key, group]));
    const options = [...this.#chooser.options];
    const isPlain = entries.every((entry) => !entry.group);
    // Rebuilding the list would close it under the user's pointer, so new traces are added to it.
    if (isPlain && options.length && options.every(({ value }, i) => value === entries[i]?.key)) {
      entries.forEach((entry, index) => {
        const option =
          options[index] ?? this.#chooser.appendChild(h("option", { value: entry.key }));
        if (option.textContent !== titleOf(entry)) option.textContent = titleOf(entry);
      });
    } else if (layout !== this.#listed) {
      const options = [...new Set(entries.map((entry) => entry.group))].flatMap((label) => {
        const own = entries
          .filter((entry) => entry.group === label)
          .map((entry): HTMLElement => h("option", { value: entry.key }, titleOf(entry)));
        return label ? [h("optgroup", { label }, own)] : own;
      });
      fill(this.#chooser, options.length ? options : [h("option", { value: "" }, "No graph yet")]);
    }
    this.#listed = layout;
    if (this.#chooser.value !== current?.key) this.#chooser.value = current?.key ?? "";
    this.#chooser.title = current ? titleOf(current) : "";
    fill(this.#title, breakable(this.#chooser.selectedOptions[0]?.textContent ?? ""));
  }

  showPlace(root: Box | undefined): void {
    this.#everyOp.checked = root?.tree.mode === "full";
    if (root === this.#place) return;
    this.#place = root;
    this.breadcrumbs.hidden = !root?.parent;
    const steps = (root?.ancestors ?? []).flatMap((box) => [
      button(box.parent ? nameOf(box) : "Whole graph", { class: "link" }, () =>
        this.actions.focus(box),
      ),
      " › ",
    ]);
    fill(this.breadcrumbs, [...steps, root && h("b", "", nameOf(root))]);
  }
}
