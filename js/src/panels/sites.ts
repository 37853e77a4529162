// The call sites, each with its traces.

import type { Catalog, Site, Trace } from "../schema.ts";
import { button, counted, fill, h } from "./dom.ts";
import { explanation } from "./findings.ts";

// A site with more traces than this starts folded.
const MANY_TRACES = 5;
const HELPERS = "helpers";

function duration(seconds: number): string {
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

export class SitesPanel {
  readonly element = h("div");
  readonly #unfolded = new Map<string, boolean>();
  #redraw = () => {};

  constructor(readonly choose: (key: string) => void) {}

  show(catalog: Catalog, currentKey: string): void {
    this.#redraw = () => {
      const focused = this.element.querySelector<HTMLElement>(":focus")?.dataset.key;
      const own = catalog.sites.filter((site) => !site.helper);
      const helpers = catalog.sites.filter((site) => site.helper);
      fill(this.element, [
        catalog.message && h("p", "empty", catalog.message),
        ...own.map((site) => this.#site(site, currentKey, site.traces < MANY_TRACES)),
        helpers.length > 0 && this.#helpers(helpers, currentKey),
      ]);
      const again = this.element.querySelectorAll<HTMLElement>("[data-key]");
      [...again].find((each) => each.dataset.key === focused)?.focus({ preventScroll: true });
    };
    this.#redraw();
  }

  #folder(
    key: string,
    atFirst: boolean,
    head: HTMLElement[],
    content: () => HTMLElement[],
    always: HTMLElement[] = [],
  ) {
    const isUnfolded = this.#unfolded.get(key) ?? atFirst;
    const attributes = { class: "site-head", "aria-expanded": isUnfolded, "data-key": key };
    const toggle = button(head, attributes, () => {
      this.#unfolded.set(key, !isUnfolded);
      this.#redraw();
    });
    return h("div", key === HELPERS ? "helpers" : "site", toggle, always, isUnfolded && content());
  }

  #helpers(sites: Site[], currentKey: string): HTMLElement {
    const total = sites.reduce((sum, site) => sum + site.traces, 0);
    const head = h("span", "faint", `${counted(total, "helper trace")} by Keras and TensorFlow`);
    return this.#folder(HELPERS, false, [head], () =>
      sites.map((site) => this.#site(site, currentKey, false)),
    );
  }

  #site(site: Site, currentKey: string, atFirst: boolean): HTMLElement {
    const key = `${site.function} ${site.place} ${site.text}`;
    const count = h(
      "span",
      site.findings.length ? "count many" : "count",
      counted(site.traces, "trace"),
    );
    const head = [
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
    return this.#folder(
      key,
      atFirst,
      head,
      () =>
        site.history.flatMap((trace, index) => {
          const skipped = trace.number - (site.history[index - 1]?.number ?? 0) - 1;
          const gap = skipped
            ? [h("p", "empty", `${counted(skipped, "trace")} counted, not kept`)]
            : [];
          return [...gap, this.#trace(trace, `${key} ${trace.number}`, currentKey)];
        }),
      explanation(site, this.#unfolded.get(key) ?? atFirst),
    );
  }

  #trace(trace: Trace, id: string, currentKey: string): HTMLElement {
    const { key, error, comparison } = trace;
    const content = [
      h("span", "faint", `${trace.number}`),
      h("span", "signature", trace.signature, error && h("span", "failed", `\n${error}`)),
      h("span", "faint", duration(trace.seconds)),
    ];
    const cause = trace.differences.join("\n") || trace.cause.replace("_", " ");
    const open = (label: string | HTMLElement[], name: string, title: string, target: string) =>
      button(
        label,
        { class: name, title, "aria-current": target === currentKey, "data-key": `${id} ${name}` },
        () => this.choose(target),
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
