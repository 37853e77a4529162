// Shows the search box and its list of hits.

import { counted, fill, h } from "../../dom/elements.ts";
import { VirtualList } from "../../dom/virtual-list.ts";
import { at } from "../../protocol/graph.ts";
import type { LayerFacts } from "../../protocol/schema.ts";
import { absentLayers, MOST_HITS } from "../../visible/search.ts";
import type { Box } from "../../visible/tree.ts";
import { nameOf } from "../../visible/tree.ts";

const HIT_HEIGHT = 40;

export interface SearchActions {
  find(query: string): Box[];
  layers(): LayerFacts[];
  reveal(id: string): void;
  /** Takes the focus out of the search box. */
  leave(): void;
}

/** One paragraph for each reason why these layers have no ops. */
function absentLayerNotes(layers: LayerFacts[]): HTMLElement[] {
  return [...new Set(layers.map((each) => each.absence))].map((reason) => {
    const [first, ...others] = layers.filter((each) => each.absence === reason);
    const rest = others.length
      ? ` The same holds for ${counted(others.length, "other layer")}.`
      : "";
    const sentence = ` (${first?.className}) has no ops in this graph. ${reason}${rest}`;
    return h("p", "absence", h("b", "", first?.name), sentence);
  });
}

function where(box: Box): string {
  const boxes = [...box.ancestors.slice(1), box];
  const names = boxes.slice(0, -1).flatMap((each, index) => {
    const step = boxes[index + 1]?.item.step;
    // A box of folded copies is not named, because the copy that holds the hit comes next.
    if (each.item.copies) return [];
    return each.item.steps && step !== undefined
      ? `step ${step + 1} of ${each.item.steps}`
      : nameOf(each);
  });
  const way = names.join(" › ");
  if (box.row?.op?.dead) return `${way} (dead)`;
  return way;
}

export class SearchBox {
  readonly input = h("input", {
    type: "search",
    role: "searchbox",
    placeholder: "Search  /",
    "aria-label": "Search ops, layers and weights",
    autocomplete: "off",
    spellcheck: false,
  });
  readonly #status = h("div", { class: "empty", role: "status" });
  readonly #list = h("div", { class: "scrolls", role: "listbox", "aria-label": "Hits" });
  readonly #popup = h("div", { class: "hits", hidden: true }, this.#status, this.#list);
  readonly element = h("div", "search", this.input, this.#popup);
  readonly #options = new VirtualList(this.#list);
  #hits: Box[] = [];
  #current = 0;
  #marked: HTMLElement | undefined;

  constructor(readonly actions: SearchActions) {
    this.#list.id = `graphlens-hits-${Math.random().toString(36).slice(2)}`;
    this.input.setAttribute("aria-controls", this.#list.id);
    this.input.oninput = this.input.onfocus = () => this.refresh(true);
    this.input.onblur = () => this.#close();
    this.input.onkeydown = (event) => this.#press(event);
    // Keeps the focus in the box, so that the list is still there when the click lands.
    this.#popup.onmousedown = (event) => event.preventDefault();
  }

  refresh(showList = false): void {
    this.#hits = this.actions.find(this.input.value);
    this.#popup.hidden = !showList || !this.input.value.trim();
    const count = counted(this.#hits.length, "hit");
    fill(this.#status, [
      this.#hits.length >= MOST_HITS ? `The first ${count}` : count,
      ...absentLayerNotes(absentLayers(this.actions.layers(), this.input.value)),
    ]);
    this.#options.show({
      count: this.#hits.length,
      usualHeight: HIT_HEIGHT,
      draw: (index) => this.#option(at(this.#hits, index), index),
    });
    this.#mark(0);
  }

  #option(box: Box, index: number): HTMLElement {
    return h(
      "div",
      {
        class: "hit",
        role: "option",
        id: `${this.#list.id}-${index}`,
        "aria-selected": false,
        "aria-setsize": this.#hits.length,
        "aria-posinset": index + 1,
        onclick: () => this.#choose(index),
      },
      h("div", "cut", h("b", "", nameOf(box)), ` ${box.item.detail ?? box.item.notes?.[0] ?? ""}`),
      h("div", "cut faint", where(box)),
    );
  }

  #close(): void {
    this.#popup.hidden = true;
  }

  #mark(index: number): void {
    const count = this.#hits.length;
    this.#current = (index + count) % (count || 1);
    if (this.#marked) this.#marked.ariaSelected = "false";
    this.#marked = this.#options.hold(this.#current);
    if (this.#marked) this.#marked.ariaSelected = "true";
    this.input.setAttribute("aria-activedescendant", this.#marked?.id ?? "");
    this.#options.reveal(this.#current);
  }

  #choose(index: number): void {
    const box = this.#hits[index];
    if (!box) return;
    this.#mark(index);
    this.#close();
    this.actions.reveal(box.id);
  }

  #press(event: KeyboardEvent): void {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      this.#popup.hidden = !this.input.value.trim();
      this.#mark(this.#current + step);
    } else if (event.key === "Enter") {
      // With the list closed, Enter goes to the next hit.
      if (this.#popup.hidden) this.#mark(this.#current + (event.shiftKey ? -1 : 1));
      this.#choose(this.#current);
    } else if (event.key === "Escape") {
      this.actions.leave();
    } else {
      return;
    }
    event.preventDefault();
  }
}
