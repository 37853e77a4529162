// The call sites, each with its traces.

import { button, counted, h } from "../../dom/elements.ts";
import { VirtualList } from "../../dom/virtual-list.ts";
import { at } from "../../protocol/graph.ts";
import type { Offerings, SiteRow, TraceRow } from "../../protocol/schema.ts";
import { explanation } from "./findings.ts";

// A site with more traces than this starts folded.
const MANY_TRACES = 5;
const HELPERS = "helpers";
const USUAL_HEIGHT = 38;

/** A site's head, a trace or a remark. Its elements are made only when it nears the view. */
interface Entry {
  key: string;
  hasButton: boolean;
  draw(): HTMLElement;
}

function remark(key: string, text: string): Entry {
  return { key, hasButton: false, draw: () => h("p", "empty", text) };
}

function duration(seconds: number): string {
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

export class SitesPanel {
  readonly element = h("div");
  readonly #list = new VirtualList(this.element);
  readonly #unfolded = new Map<string, boolean>();
  #entries: Entry[] = [];
  #redraw = () => {};

  constructor(readonly choose: (key: string) => void) {}

  show(catalog: Offerings, currentKey: string): void {
    this.#redraw = () => {
      const own = catalog.sites.filter((site) => !site.helper);
      const helpers = catalog.sites.filter((site) => site.helper);
      this.#replace([
        ...(catalog.message ? [remark("message", catalog.message)] : []),
        ...own.flatMap((site) => this.#site(site, currentKey, site.traces < MANY_TRACES)),
        ...(helpers.length ? this.#helpers(helpers, currentKey) : []),
      ]);
    };
    this.#redraw();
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
      isTabStop: (index) => at(entries, index).hasButton,
    });
    if (!focused) return;
    const row = this.#list.hold(entries.findIndex((each) => each.key === key));
    const buttons = [...(row?.querySelectorAll("button") ?? [])];
    buttons.find((each) => each.className === focused.className)?.focus({ preventScroll: true });
  }

  #toggle(key: string, isUnfolded: boolean, head: HTMLElement[]): HTMLElement {
    return button(head, { class: "site-head", "aria-expanded": isUnfolded }, () => {
      this.#unfolded.set(key, !isUnfolded);
      this.#redraw();
    });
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
    const key = `${site.function} ${site.place} ${site.text}`;
    const isUnfolded = this.#unfolded.get(key) ?? atFirst;
    const draw = () => {
      const toggle = this.#toggle(key, isUnfolded, this.#head(site));
      return h("div", "site", toggle, explanation(site, isUnfolded));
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
    return entries;
  }

  #head(site: SiteRow): HTMLElement[] {
    const count = h(
      "span",
      site.findings.length ? "count many" : "count",
      counted(site.traces, "trace"),
    );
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
    const why = error ? "It raised, so it has no graph." : "Its graph is not kept.";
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
