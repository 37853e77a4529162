// Lists the layers and ops with the largest values of the chosen metric.

import { andMore, button, counted, fill, h } from "../../dom/elements.ts";
import { breakable } from "../../dom/words.ts";
import type { Colouring } from "../../protocol/graph.ts";
import { NOT_FINITE, sumOf } from "../../visible/metric-sums.ts";
import { amountText, shareText } from "../../visible/metric-text.ts";
import type { Ranked } from "../../visible/ranking.ts";
import { byLayer, byOp } from "../../visible/ranking.ts";
import type { Box } from "../../visible/tree.ts";

const MOST_ROWS = 100;

type Column = "name" | "amount";

const sizeOf = ({ sum }: Ranked) => (sum.known === NOT_FINITE ? Number.MAX_VALUE : sum.known);
const isUnknown = ({ sum }: Ranked) => Number(sum.unknown > 0 && !sum.known);
const byName = (a: string, b: string) => a.localeCompare(b, "en", { numeric: true });

export class CostTable {
  readonly element = h("div", "amounts");
  #shown: [Colouring?, Box?] = [];
  #rows = { Layers: [] as Ranked[], Ops: [] as Ranked[] };
  #tab: "Layers" | "Ops" = "Layers";
  #column: Column = "amount";
  #sign = -1;

  constructor(readonly reveal: (id: string) => void) {}

  show(colouring: Colouring | undefined, root: Box | undefined): void {
    if (colouring === this.#shown[0] && root === this.#shown[1]) return;
    this.#shown = [colouring, root];
    if (colouring && root)
      this.#rows = { Layers: byLayer(colouring, root), Ops: byOp(colouring, root) };
    this.#draw();
  }

  #draw(focused = ""): void {
    const [colouring, root] = this.#shown;
    if (!colouring) {
      fill(this.element, []);
      return;
    }
    const tab = this.#rows.Layers.length ? this.#tab : "Ops";
    const order = (a: Ranked, b: Ranked) =>
      this.#column === "name"
        ? this.#sign * byName(`${a.name} ${a.detail}`, `${b.name} ${b.detail}`)
        : isUnknown(a) - isUnknown(b) || this.#sign * (sizeOf(a) - sizeOf(b));
    const rows = this.#rows[tab].toSorted(order);
    const tabs = (["Layers", "Ops"] as const).map((name) => {
      const disabled = !this.#rows[name].length || undefined;
      return button(name, { class: "tool", name, disabled, "aria-pressed": name === tab }, () => {
        this.#tab = name;
        this.#draw(name);
      });
    });
    const hasShares = colouring.metric.combine === "sum";
    const head = [
      this.#heading("name", tab === "Ops" ? "Op" : "Layer"),
      this.#heading("amount", colouring.metric.title),
      hasShares && h("th", { scope: "col" }, "Share"),
    ];
    const body = rows.slice(0, MOST_ROWS).map(({ name, detail, id, sum }) => {
      const words = [
        ...breakable(name),
        detail !== name && h("span", "faint", breakable(` ${detail}`)),
      ];
      const link = button(words, { class: "link", title: id }, () => this.reveal(id));
      const share = hasShares && h("td", "", shareText(colouring, sum));
      return h("tr", "", h("td", "", link), h("td", "", amountText(colouring, sum)), share);
    });
    const gradients = root?.members.filter(({ item }) => item.role === "gradients").map(sumOf);
    const notes = [
      colouring.note,
      hasShares &&
        gradients?.some((sum) => sum?.known || sum?.unknown) &&
        "A layer's row includes its gradient.",
      colouring.unknown > 0 &&
        `Unknown for ${counted(colouring.unknown, "op")}: there is no formula, or a size or a ` +
          "step count is unknown until a run on example inputs. Shares are of the known total.",
    ];
    fill(this.element, [
      h("div", "controls", tabs),
      h("table", "", h("thead", "", h("tr", "", head)), h("tbody", "", body)),
      ...andMore(rows.length - body.length),
      h("p", "faint", notes.filter(Boolean).join(" ")),
    ]);
    this.element.querySelector<HTMLElement>(`[name="${focused}"]`)?.focus({ preventScroll: true });
  }

  #heading(column: Column, title: string): HTMLElement {
    const isUsed = column === this.#column;
    const sort = () => {
      this.#sign = isUsed ? -this.#sign : column === "name" ? 1 : -1;
      this.#column = column;
      this.#draw(column);
    };
    const [word, arrow] = this.#sign > 0 ? ["ascending", " ↑"] : ["descending", " ↓"];
    const label = [title, isUsed && h("span", { "aria-hidden": true }, arrow)];
    const attributes = { scope: "col", "aria-sort": isUsed ? word : undefined };
    return h("th", attributes, button(label, { name: column, title: "Sort" }, sort));
  }
}
