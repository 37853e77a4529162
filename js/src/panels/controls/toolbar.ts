// The bar above the picture, the breadcrumbs under it and the zoom buttons beside it.

import { button, fill, h } from "../../dom/elements.ts";
import { breakable } from "../../dom/words.ts";
import type { CatalogPayload, OfferRow } from "../../protocol/schema.ts";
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

/** What a graph is called, whether it is on offer or was reached through a call site. */
export function offerFor(catalog: CatalogPayload, key: string): OfferRow | undefined {
  const offered = catalog.offers.find((offer) => offer.key === key);
  if (offered) return offered;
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
  return undefined;
}

const titleOf = ({ name, signature, note }: OfferRow) =>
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

  showOffers(catalog: CatalogPayload, current: OfferRow | undefined): void {
    const isListed = catalog.offers.some((offer) => offer.key === current?.key);
    const offers = isListed || !current ? catalog.offers : [...catalog.offers, current];
    const layout = JSON.stringify(offers.map(({ key, group }) => [key, group]));
    const options = [...this.#chooser.options];
    const isPlain = offers.every((offer) => !offer.group);
    // Rebuilding the list would close it under the user's pointer, so new traces are added to it.
    if (isPlain && options.length && options.every(({ value }, i) => value === offers[i]?.key)) {
      offers.forEach((offer, index) => {
        const option =
          options[index] ?? this.#chooser.appendChild(h("option", { value: offer.key }));
        if (option.textContent !== titleOf(offer)) option.textContent = titleOf(offer);
      });
    } else if (layout !== this.#listed) {
      const options = [...new Set(offers.map((offer) => offer.group))].flatMap((label) => {
        const own = offers
          .filter((offer) => offer.group === label)
          .map((offer): HTMLElement => h("option", { value: offer.key }, titleOf(offer)));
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
