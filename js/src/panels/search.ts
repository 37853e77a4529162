// The search box and its list of hits.

import { MOST_HITS } from "../visible/search.ts";
import type { Box } from "../visible/tree.ts";
import { nameOf } from "../visible/tree.ts";
import { counted, fill, h, scrollTo } from "./dom.ts";

function where(box: Box): string {
  const way = box.ancestors.slice(1).map(nameOf).join(" › ");
  if (box.row?.op?.dead) return `${way} (dead)`;
  return way;
}

export class SearchBox {
  readonly input = h("input", {
    type: "search",
    role: "searchbox",
    placeholder: "Search ops  /",
    "aria-label": "Search ops, layers and weights",
    autocomplete: "off",
    spellcheck: false,
  });
  readonly #status = h("div", { class: "empty", role: "status" });
  readonly #list = h("div", { class: "scrolls", role: "listbox", "aria-label": "Hits" });
  readonly #popup = h("div", { class: "hits", hidden: true }, this.#status, this.#list);
  readonly element = h("div", "search", this.input, this.#popup);
  #hits: Box[] = [];
  #current = 0;

  constructor(
    readonly find: (query: string) => Box[],
    readonly reveal: (id: string) => void,
  ) {
    this.#list.id = `graphlens-hits-${Math.random().toString(36).slice(2)}`;
    this.input.setAttribute("aria-controls", this.#list.id);
    this.input.oninput = this.input.onfocus = () => this.refresh(true);
    this.input.onblur = () => this.#close();
    this.input.onkeydown = (event) => this.#press(event);
    // Keeps the focus in the box, so that the list is still there when the click lands.
    this.#popup.onmousedown = (event) => event.preventDefault();
  }

  refresh(showList = false): void {
    this.#hits = this.find(this.input.value);
    this.#popup.hidden = !showList || !this.input.value.trim();
    const count = counted(this.#hits.length, "hit");
    this.#status.textContent = this.#hits.length >= MOST_HITS ? `The first ${count}` : count;
    fill(
      this.#list,
      this.#hits.map((box, index) =>
        h(
          "div",
          {
            class: "hit",
            role: "option",
            id: `${this.#list.id}-${index}`,
            onclick: () => this.#choose(index),
          },
          h(
            "div",
            "cut",
            h("b", "", nameOf(box)),
            ` ${box.item.detail ?? box.item.notes?.[0] ?? ""}`,
          ),
          h("div", "cut faint", where(box)),
        ),
      ),
    );
    this.#mark(0);
  }

  #close(): void {
    this.#popup.hidden = true;
  }

  #mark(index: number): void {
    const options = [...this.#list.children];
    this.#current = (index + options.length) % (options.length || 1);
    for (const [position, option] of options.entries()) {
      option.ariaSelected = String(position === this.#current);
    }
    const option = options[this.#current];
    this.input.setAttribute("aria-activedescendant", option?.id ?? "");
    if (option) scrollTo(this.#list, option);
  }

  #choose(index: number): void {
    const box = this.#hits[index];
    if (!box) return;
    this.#mark(index);
    this.#close();
    this.reveal(box.id);
  }

  #press(event: KeyboardEvent): void {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      this.#popup.hidden = !this.input.value.trim();
      this.#mark(this.#current + step);
    } else if (event.key === "Enter") {
      // With the list closed, Enter walks on through the hits.
      if (this.#popup.hidden) this.#mark(this.#current + (event.shiftKey ? -1 : 1));
      this.#choose(this.#current);
    } else if (event.key === "Escape" && !this.#popup.hidden) {
      this.#close();
    } else {
      return;
    }
    event.preventDefault();
  }
}
