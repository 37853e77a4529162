// Lists the call sites, each with its traces.

import { button, counted, grouped, h } from "../../dom/elements.ts";
import { VirtualList } from "../../dom/virtual-list.ts";
import { at } from "../../protocol/graph.ts";
import type { CatalogPayload, SiteRow, TraceRow } from "../../protocol/schema.ts";
import { duration } from "../../visible/metric-text.ts";
import { type Choose, card, explanation } from "./findings.ts";

// A site with more traces than this starts folded.
const MANY_TRACES = 5;
const HELPERS = "helpers";
const USUAL_HEIGHT = 38;

/** A site's head, a trace or a remark. Its elements are made only when it nears the view. */
interface Entry {
  key: string;
  hasButton: boolean;
  /** Its site's key, and whether that is unfolded. */
  site?: [string, boolean];
  draw(): HTMLElement;
}

function remark(key: string, text: string): Entry {
  return { key, hasButton: false, draw: () => h("p", "empty", text) };
}

function keyOf(site: SiteRow): string {
  return `${site.function} ${site.place} ${site.text}`;
}

export class SitesPanel {
  readonly element = h("div");
  readonly #list = new VirtualList(this.element);
  readonly #unfolded = new Map<string, boolean>();
  #entries: Entry[] = [];
  #redraw = () => {};

  #order: string[] = [];
  #isPressed = false;
  #isBehind = false;

  constructor(readonly choose: Choose) {
    // Rows must not move between the press and the release of a click.
    this.element.addEventListener("pointerdown", (event) => {
      this.#isPressed = true;
      this.#pin(event.target);
      const ended = new AbortController();
      const release = () => {
        ended.abort();
        setTimeout(() => {
          this.#isPressed = false;
          if (this.#isBehind) this.#redraw();
        });
      };
      for (const name of ["pointerup", "pointercancel"])
        addEventListener(name, release, { capture: true, signal: ended.signal });
    });
  }

  /** A site that the user has touched no longer folds by itself. */
  #pin(target: EventTarget | null): void {
    const site = this.#entries[this.#list.indexOf(target)]?.site;
    if (site) this.#unfolded.set(...site);
  }

  /** Sites stay in the order in which they were first shown. */
  #inOrder(sites: SiteRow[]): SiteRow[] {
    const ranks = new Map(this.#order.map((key, rank) => [key, rank]));
    const rank = (site: SiteRow) => ranks.get(keyOf(site)) ?? ranks.size;
    const sorted = sites.toSorted((one, other) => rank(one) - rank(other));
    this.#order = sorted.map(keyOf);
    return sorted;
  }

  show(catalog: CatalogPayload, currentKey: string): void {
    this.#redraw = () => {
      this.#isBehind = false;
      const sites = this.#inOrder(catalog.sites);
      const own = sites.filter((site) => !site.helper);
      const helpers = sites.filter((site) => site.helper);
      this.#replace([
        ...(catalog.message ? [remark("message", catalog.message)] : []),
        ...catalog.findings.map((each, index) => ({
          key: `finding ${index}`,
          hasButton: false,
          draw: () => card(each, this.choose),
        })),
        ...own.flatMap((site) => this.#site(site, currentKey, site.traces < MANY_TRACES)),
        ...(helpers.length ? this.#helpers(helpers, currentKey) : []),
        ...(catalog.untimed ? [remark("untimed", catalog.untimed.replaceAll("`", ""))] : []),
      ]);
    };
    if (this.#isPressed) this.#isBehind = true;
    else this.#redraw();
  }

  /** The focus goes back to the same button, wherever its row now is. */
  #replace(entries: Entry[]): void {
    const focused = this.element.querySelector<HTMLElement>(":focus");
    const key = this.#entries[this.#list.indexOf(focused)]?.key;
    this.#entries = entries;
    this.#list.show({
      count: entries.length,
      usualHeight: USUAL_HEIGHT,
      draw: (index) => at(entries, index).draw(),
      key: (index) => at(entries, index).key,
      identity: (index) => at(entries, index).key,
      isTabStop: (index) => at(entries, index).hasButton,
    });
    if (!focused) return;
    const row = this.#list.hold(entries.findIndex((each) => each.key === key));
    const buttons = [...(row?.querySelectorAll("button") ?? [])];
    buttons.find((each) => each.className === focused.className)?.focus({ preventScroll: true });
  }

  #toggle(key: string, isUnfolded: boolean, head: HTMLElement[]): HTMLElement {
    const toggle = button(head, { class: "site-head", "aria-expanded": isUnfolded }, () => {
      this.#unfolded.set(key, toggle.ariaExpanded !== "true");
      this.#redraw();
    });
    return toggle;
  }

  #helpers(sites: SiteRow[], currentKey: string): Entry[] {
    const isUnfolded = this.#unfolded.get(HELPERS) ?? false;
    const total = sites.reduce((sum, site) => sum + site.traces, 0);
    const text = `${counted(total, "helper trace")} by Keras and TensorFlow`;
    const draw = () =>
      h("div", "helpers", this.#toggle(HELPERS, isUnfolded, [h("span", "faint", text)]));
    return [
      { key: HELPERS, hasButton: true, draw },
      ...(isUnfolded ? sites.flatMap((site) => this.#site(site, currentKey, false)) : []),
    ];
  }

  #site(site: SiteRow, currentKey: string, atFirst: boolean): Entry[] {
    const key = keyOf(site);
    const isUnfolded = this.#unfolded.get(key) ?? atFirst;
    const draw = () => {
      const toggle = this.#toggle(key, isUnfolded, this.#head(site));
      return h("div", "site", toggle, explanation(site, isUnfolded, this.choose));
    };
    const entries: Entry[] = [{ key, hasButton: true, draw }];
    let previous = 0;
    for (const trace of isUnfolded ? site.history : []) {
      const own = `${key} ${trace.number}`;
      const skipped = trace.number - previous - 1;
      previous = trace.number;
      if (skipped)
        entries.push(remark(`${key} gap`, `${counted(skipped, "trace")} counted, not kept`));
      const hasButton = Boolean(trace.key);
      entries.push({ key: own, hasButton, draw: () => this.#trace(trace, currentKey) });
    }
    return entries.map((entry) => ({ ...entry, site: [key, isUnfolded] }));
  }

  #head(site: SiteRow): HTMLElement[] {
    const { earlier, traces } = site;
    const hasChanged = earlier !== null && earlier !== traces;
    const tone = site.findings.length ? "many" : hasChanged && traces < earlier ? "fewer" : "";
    const title = hasChanged ? "Measured: before the code was changed, and now" : undefined;
    const text = `${hasChanged ? `${grouped(earlier)} → ` : ""}${counted(traces, "trace")}`;
    const count = h("span", { class: `count ${tone}`, title }, text);
    return [
      h(
        "span",
        "line",
        h("b", { class: "cut", title: site.function }, site.through || site.function),
        count,
      ),
      h(
        "span",
        "line faint",
        h("span", "cut", site.place, site.through && ` · ${site.function}`),
        site.failed > 0 && h("span", "failed", `${site.failed} failed`),
        h("span", "", duration(site.seconds)),
      ),
      h("code", { class: "cut", title: site.text }, site.text),
    ];
  }

  #trace(trace: TraceRow, currentKey: string): HTMLElement {
    const { key, error, comparison } = trace;
    const content = [
      h("span", "faint", `${trace.number}`),
      h("span", "signature", trace.signature, error && h("span", "failed", `\n${error}`)),
      h("span", "faint", duration(trace.seconds)),
    ];
    const cause = trace.differences.join("\n") || trace.cause.replace("_", " ");
    const open = (label: string | HTMLElement[], name: string, title: string, target: string) =>
      button(label, { class: name, title, "aria-current": target === currentKey }, () =>
        this.choose(target),
      );
    const why = error ? "It raised an error, and its graph is not kept." : "Its graph is not kept.";
    return h(
      "div",
      "",
      key
        ? open(content, "trace", "Show this trace's graph", key)
        : h("div", { class: "trace", title: why }, content),
      trace.cause !== "first" &&
        h(
          "div",
          "cause",
          h("span", "faint", cause),
          comparison &&
            open("Compare", "link", "Compare with the nearest earlier trace", comparison),
        ),
    );
  }
}
