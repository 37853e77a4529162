// One explorer on the page: puts the parts together and keeps them in step with the host.

import { h, panel } from "../dom/elements.ts";
import type { Tools } from "../layout/block.ts";
import type { Engine } from "../layout/engine.ts";
import { cachedSolver } from "../layout/solver.ts";
import { canvasMeasure } from "../layout/text.ts";
import controlsStyle from "../panels/controls/controls.css";
import { SearchBox } from "../panels/controls/search-box.ts";
import { Stepper } from "../panels/controls/stepper.ts";
import { offerFor, Toolbar } from "../panels/controls/toolbar.ts";
import { Tooltip } from "../panels/controls/tooltip.ts";
import fileStyle from "../panels/file/file.css";
import { fileContents } from "../panels/file/file.ts";
import inspectorStyle from "../panels/inspector/inspector.css";
import { Inspector } from "../panels/inspector/inspector.ts";
import outlineStyle from "../panels/outline/outline.css";
import { Outline } from "../panels/outline/outline.ts";
import { ComparisonBar } from "../panels/sites/comparison.ts";
import sitesStyle from "../panels/sites/sites.css";
import { SitesPanel } from "../panels/sites/sites.ts";
import valuesStyle from "../panels/values/values.css";
import { Canvas } from "../plot/canvas.ts";
import { ZOOM_STEP } from "../plot/gestures.ts";
import type { Hit } from "../plot/hit.ts";
import type { Theme } from "../plot/palette.ts";
import { PALETTES } from "../plot/palette.ts";
import type { Host } from "../protocol/host.ts";
import { startOf } from "../protocol/packed.ts";
import type { OfferRow, Shown } from "../protocol/schema.ts";
import { runInView } from "../visible/steps.ts";
import type { Box } from "../visible/tree.ts";
import { Navigator } from "./navigator.ts";
import { Parts } from "./parts.ts";
import { Status } from "./status.ts";
import style from "./style.css";
import { onThemeChange, pageTheme } from "./theme.ts";

export class App {
  readonly #root = h("div", { "data-lm-suppress-shortcuts": true });
  readonly #status = new Status(
    this.#root,
    () => (this.host.fillsPage ? "Unpacking…" : "Waiting for the kernel…"),
    () => this.engine.cancel(),
  );
  readonly #stepper = new Stepper((run, step) =>
    this.#act((navigator) => navigator.showStep(run, step())),
  );
  readonly #comparison = new ComparisonBar();
  readonly #tooltip = new Tooltip();
  readonly #sites = new SitesPanel((key) => this.#load({ key, path: "" }));
  readonly #search = new SearchBox(
    (query) => this.#find(query),
    (id) => this.#act((navigator) => navigator.reveal(id)),
  );
  readonly #inspector = new Inspector({
    reveal: (id) => this.#act((navigator) => navigator.reveal(id)),
    focus: (box) => this.#focus(box),
    canProbe: () => this.host.canProbe(this.#shown.key),
    probe: (question) => this.host.probe(question),
    relabel: (change) =>
      this.#act((navigator) => {
        change(navigator.view.root.tree.graph);
        return navigator.layOutAgain();
      }),
    signal: () => this.signal,
  });
  readonly #outline = new Outline({
    activate: (box) => this.#act((to) => (box.canOpen ? to.toggle(box) : to.reveal(box.id))),
    select: (box) => this.#act((navigator) => navigator.reveal(box.id)),
    focus: (box) => this.#focus(box),
  });
  readonly #toolbar = new Toolbar(
    {
      choose: (key) => this.#load({ key, path: "" }),
      showEveryOp: (isOn) => this.#act((navigator) => navigator.setMode(isOn ? "full" : "folded")),
      focus: (box) => this.#focus(box),
      zoom: (direction) => this.#canvas.zoom(ZOOM_STEP ** direction),
      fit: () => this.#canvas.fit(),
      save: (format) => this.#act(() => this.#saveImage(format)),
      switchTheme: () => this.#setTheme(this.#root.dataset.theme === "dark" ? "light" : "dark"),
      fullScreen: () =>
        void (document.fullscreenElement
          ? document.exitFullscreen()
          : this.#root.requestFullscreen()),
    },
    this.#search.element,
  );
  readonly #surface = h("div", {
    class: "surface",
    tabindex: 0,
    role: "group",
    "aria-label":
      "Graph. Arrow keys pan, plus and minus zoom, 0 fits. The outline lists its boxes.",
  });
  readonly #canvas: Canvas;
  readonly #tools: Tools;
  #navigator: Navigator | undefined;
  #offer: OfferRow | undefined;
  /** What the host and this view last agreed on. */
  #shown: Shown = { key: "", path: "" };
  #latestLoad = 0;
  #isFetchingForSearch = false;

  constructor(
    element: HTMLElement,
    readonly host: Host,
    readonly engine: Engine,
    readonly signal: AbortSignal,
  ) {
    this.#assemble(element);
    this.#tools = { solve: cachedSolver(engine.run), measure: canvasMeasure() };
    this.#canvas = new Canvas(
      this.#surface,
      PALETTES[pageTheme()],
      {
        click: (hit) => this.#click(hit),
        hover: (hit, point) => {
          this.#surface.style.cursor = hit.box && hit.part !== "inside" ? "pointer" : "";
          this.#tooltip.show(hit, point);
        },
        busy: (isBusy) => this.#status.setDrawing(isBusy),
        failed: (error) => this.#status.fail(error),
      },
      signal,
    );
    this.#root.addEventListener("keydown", (event) => this.#press(event), { signal });
    onThemeChange((theme) => this.#setTheme(theme), signal);
    host.onChange("catalog", () => this.#showCatalog());
    host.onChange("shown", () => this.#follow(host.shown()));
    signal.addEventListener("abort", () => this.#root.remove());
    void this.#load(host.shown());
    this.#setTheme(pageTheme());
  }

  #assemble(element: HTMLElement): void {
    const { breadcrumbs, zoomButtons } = this.#toolbar;
    const { file } = this.host.catalog();
    this.#root.className = this.host.fillsPage ? "graphlens graphlens-fills" : "graphlens";
    this.#root.append(
      this.#toolbar.element,
      this.#comparison.element,
      h(
        "div",
        "stage",
        this.#surface,
        breadcrumbs,
        zoomButtons,
        this.#stepper.element,
        this.#status.element,
        this.#tooltip.element,
      ),
      h(
        "div",
        "side",
        file
          ? panel("File", "file", fileContents(file))
          : panel("Call sites", "sites", this.#sites.element),
        panel("Selected", "inspector", this.#inspector.element),
        panel("Outline", "outline", this.#outline.element),
      ),
    );
    element.replaceChildren(
      h(
        "style",
        {},
        style,
        controlsStyle,
        fileStyle,
        sitesStyle,
        inspectorStyle,
        outlineStyle,
        valuesStyle,
      ),
      this.#root,
    );
  }

  #setTheme(theme: Theme): void {
    this.#root.dataset.theme = theme;
    this.#canvas.palette = PALETTES[theme];
    this.#canvas.redraw();
    this.#inspector.show(this.#navigator?.selected, this.#canvas.palette);
  }

  #showCatalog(): void {
    const catalog = this.host.catalog();
    this.#offer = offerFor(catalog, this.#shown.key) ?? this.#offer;
    this.#toolbar.showOffers(catalog, this.#offer);
    this.#sites.show(catalog, this.#shown.key);
    this.#root.toggleAttribute("data-sites-only", !this.#shown.key && catalog.sites.length > 0);
  }

  /** Python, or another view of the same widget, has chosen a graph or an op. */
  #follow(shown: Shown): void {
    if (shown.key !== this.#shown.key) {
      void this.#load(shown);
    } else if (shown.path !== this.#shown.path) {
      this.#shown = shown;
      this.#act((navigator) => navigator.reveal(shown.path));
    }
  }

  async #load(shown: Shown): Promise<void> {
    const turn = ++this.#latestLoad;
    this.#tell(shown);
    this.#showCatalog();
    if (!shown.key) {
      const hasSites = this.host.catalog().sites.length > 0;
      return this.#status.say(
        hasSites ? "There is no graph for these traces." : "Nothing has been traced yet.",
      );
    }
    // Waiting for the kernel must not hold up clicks on the graph that is still in view.
    const fetched = this.#status.waitFor(this.host.graph(shown.key, "start"));
    await fetched.catch(() => {});
    this.#status.run(
      async () => {
        if (turn !== this.#latestLoad) return;
        const previous = this.#navigator;
        this.#navigator = undefined;
        this.#comparison.show(null);
        try {
          const graph = await startOf(await fetched);
          const parts = new Parts(
            graph,
            (part) => this.host.graph(shown.key, part),
            (arrival) => this.#status.waitFor(arrival),
          );
          this.#comparison.show(graph.compared);
          await this.#canvas.sized;
          this.#canvas.measure();
          const navigator = new Navigator(parts, this.#canvas, this.#tools);
          await navigator.start(previous);
          if (this.#shown.path) await navigator.reveal(this.#shown.path);
          this.#navigator = navigator;
          if (!this.#canvas.scene?.boxes.size) this.#status.say("This function builds no ops.");
        } finally {
          if (!this.#navigator) this.#canvas.show(undefined, this.#canvas.camera, undefined);
          this.#search.refresh();
          this.#showPanels();
        }
      },
      () => void this.#load(shown),
    );
  }

  /** Gives the hits in what is here, and looks again once the rest of a large graph has come. */
  #find(query: string): Box[] {
    const navigator = this.#navigator;
    if (navigator && query.trim() && !navigator.parts.has("full") && !this.#isFetchingForSearch) {
      this.#isFetchingForSearch = true;
      navigator.parts
        .need("full")
        .then(() => this.#search.refresh(document.activeElement === this.#search.input))
        .catch((error) => this.#status.fail(error))
        .finally(() => {
          this.#isFetchingForSearch = false;
        });
    }
    return navigator?.search(query) ?? [];
  }

  #act(change: (navigator: Navigator) => Promise<void> | void): void {
    this.#status.run(async () => {
      const navigator = this.#navigator;
      if (!navigator) return;
      const asked = this.#shown;
      try {
        await change(navigator);
      } catch (error) {
        // The switch for all ops, for one, must go back to what is drawn.
        this.#showPanels();
        throw error;
      }
      // If the host has asked for something else meanwhile, that comes next and has the last word.
      const { selected } = navigator;
      if (this.#shown === asked)
        this.#tell({ key: asked.key, path: selected?.row?.op ? selected.id : "" });
      this.#showPanels();
    });
  }

  #tell(shown: Shown): void {
    this.#shown = shown;
    const known = this.host.shown();
    if (known.key !== shown.key || known.path !== shown.path) this.host.setShown(shown);
  }

  #showPanels(): void {
    const { view, selected } = this.#navigator ?? {};
    this.#root.toggleAttribute("data-has-selection", Boolean(selected));
    this.#toolbar.showPlace(view?.root);
    this.#inspector.show(selected, this.#canvas.palette);
    this.#outline.show(view, selected);
    this.#stepper.show(view && runInView(view, selected));
  }

  #focus(box: Box): void {
    this.#act((navigator) => navigator.focus(box));
  }

  #click({ box, part }: Hit): void {
    this.#tooltip.show({}, { x: 0, y: 0 });
    if (box && part === "focus") this.#focus(box);
    else if (box?.canOpen && part !== "inside") this.#act((navigator) => navigator.toggle(box));
    else this.#act((navigator) => navigator.select(box));
  }

  #press(event: KeyboardEvent): void {
    if (event.ctrlKey || event.metaKey) return;
    // The notebook would take these keys for its own commands.
    event.stopPropagation();
    if (event.target === this.#search.input || event.defaultPrevented) return;
    if (event.key === "/") {
      event.preventDefault();
      this.#search.input.select();
    } else if (event.key === "Escape") {
      this.#act((navigator) => {
        const { parent } = navigator.view.root;
        return parent && !navigator.selected
          ? navigator.focus(parent)
          : navigator.select(undefined);
      });
    }
  }

  async #saveImage(format: "svg" | "png"): Promise<void> {
    const name = (this.#offer?.name ?? "graph").replace(/[^\p{L}\p{N}_-]+/gu, "_");
    h("a", { href: await this.#canvas.image(format), download: `${name}.${format}` }).click();
  }
}
