// Builds one explorer from its parts, and keeps them in step with the host.

import { button, h, panel } from "../dom/elements.ts";
import type { Tools } from "../layout/block.ts";
import type { Engine } from "../layout/engine.ts";
import { Cancelled, cachedSolver } from "../layout/solver.ts";
import { canvasMeasure } from "../layout/text.ts";
import controlsStyle from "../panels/controls/controls.css";
import { SearchBox } from "../panels/controls/search-box.ts";
import { Stepper } from "../panels/controls/stepper.ts";
import { graphRowFor, Toolbar } from "../panels/controls/toolbar.ts";
import { Tooltip } from "../panels/controls/tooltip.ts";
import costsStyle from "../panels/costs/costs.css";
import { RunPanel } from "../panels/costs/run.ts";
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
import { marksOf } from "../plot/marks.ts";
import type { Theme } from "../plot/palette.ts";
import { PALETTES } from "../plot/palette.ts";
import type { Host } from "../protocol/host.ts";
import { startOf } from "../protocol/packed.ts";
import type { Chosen, GraphRow } from "../protocol/schema.ts";
import { runInView } from "../visible/steps.ts";
import type { Box, View } from "../visible/tree.ts";
import { ColourBy } from "./colour-by.ts";
import { asOneTabStop, isForNotebook, keepingFocus, shareKeys } from "./keyboard.ts";
import { Navigator } from "./navigator.ts";
import { Parts } from "./parts.ts";
import { Side } from "./side.ts";
import { Status } from "./status.ts";
import style from "./style.css";
import { onThemeChange, pageTheme } from "./theme.ts";
import { ViewStateStore } from "./view-state.ts";

export class App {
  readonly #root = h("div");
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
  readonly #sites = new SitesPanel((key: string, path = "") => this.#choose({ key, path }));
  readonly #search = new SearchBox({
    find: (query) => this.#find(query),
    layers: () => this.#navigator?.parts.graph.layers ?? [],
    reveal: (id) => this.#act((navigator) => navigator.reveal(id)),
    leave: () => this.#surface.focus({ preventScroll: true }),
  });
  readonly #inspector = new Inspector({
    reveal: (id) => this.#act((navigator) => navigator.reveal(id)),
    focus: (box) => this.#focus(box),
    canProbe: () => this.host.canProbe(this.#drawn.key),
    probe: (question) => this.host.probe(question),
    relabel: (change) =>
      this.#act((navigator) => {
        change(navigator.view.root.tree.graph);
        return navigator.layOutAgain();
      }),
    cached: () => this.#viewState.cached(this.#drawn.key),
    cache: (change) => this.#viewState.cache(this.#drawn.key, change),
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
      closeAll: () => this.#act((navigator) => navigator.closeAll()),
      save: (format) => this.#act(() => this.#saveImage(format)),
      switchTheme: () =>
        this.#setTheme(this.#root.dataset.theme === "dark" ? "light" : "dark", true),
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
  readonly #bar = h(
    "div",
    { class: "bar", hidden: true },
    this.#toolbar.breadcrumbs,
    this.#stepper.element,
  );
  readonly #toRun = button("Whole run", { class: "tool" }, () => this.#showRun(true));
  readonly #run: RunPanel;
  readonly #side: Side;
  readonly #canvas: Canvas;
  readonly #tools: Tools;
  readonly #viewState: ViewStateStore;
  readonly #colourBy: ColourBy;
  #navigator: Navigator | undefined;
  #entry: GraphRow | undefined;
  /** The graph and op that the host and this view last agreed on. */
  #shown: Chosen = { key: "", path: "" };
  /** The graph that is drawn, which the title names. It changes only once the next has loaded. */
  #drawn: Chosen = this.#shown;
  #latestLoad = 0;
  #isFetchingForSearch = false;

  constructor(
    element: HTMLElement,
    readonly host: Host,
    readonly engine: Engine,
    readonly signal: AbortSignal,
  ) {
    const view = host.shown().view ?? {};
    this.#side = new Side(
      this.#root,
      (isShown) => this.#viewState.update({ isSideHidden: !isShown }),
      signal,
    );
    this.#side.setShown(!view.isSideHidden);
    this.#viewState = new ViewStateStore(view, this.#root, () => this.#send(), signal);
    this.#colourBy = new ColourBy(
      host,
      this.#viewState,
      { key: () => this.#drawn.key, act: (change) => this.#act(change) },
      signal,
    );
    this.#run = new RunPanel((key, path = "") => {
      this.#showRun(false);
      if (!key) return;
      this.#viewState.update({ colouring: "time" });
      void this.#load({ key, path });
    }, signal);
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
        moved: () => this.#savePlace(),
        failed: (error) => this.#status.fail(error),
      },
      signal,
    );
    this.#assemble(element);
    shareKeys(this.#root, signal);
    this.#root.addEventListener("keydown", (event) => this.#press(event), { signal });
    onThemeChange((theme) => this.#setTheme(theme, false), signal);
    host.onChange("catalog", () => {
      this.#showTitle();
      this.#showSites();
    });
    host.onChange("shown", () => this.#follow(host.shown()));
    signal.addEventListener("abort", () => this.#root.remove());
    this.#showCatalog(host.shown());
    void this.#load(host.shown());
    const saved = (view.isThemeChosen || host.fillsPage) && view.theme;
    this.#setTheme(saved || pageTheme(), Boolean(view.isThemeChosen));
  }

  #assemble(element: HTMLElement): void {
    const { file } = this.host.catalog();
    this.#root.className = this.host.fillsPage ? "graphlens graphlens-fills" : "graphlens";
    this.#toolbar.tools.append(this.#side.toggle);
    for (const group of [this.#toolbar.tools, this.#toolbar.zoomButtons]) asOneTabStop(group);
    this.#search.element.after(this.#colourBy.control);
    this.#bar.prepend(this.#colourBy.legend.element);
    this.#side.element.append(
      // It is first in tab order, though it is drawn last.
      panel("Outline", "outline", this.#outline.element),
      file
        ? panel("File", "file", fileContents(file))
        : panel("Call sites", "sites", this.#sites.element),
      this.#colourBy.panel,
      panel("Selected", "inspector", this.#inspector.element),
    );
    this.#root.append(
      button("Go to the outline", { class: "tool skip", role: "link" }, () => this.#goToOutline()),
      this.#toolbar.element,
      this.#comparison.element,
      this.#inspector.sides.bar,
      h(
        "div",
        "picture-area",
        h("div", "rail", this.#toolbar.zoomButtons, this.#canvas.minimap.element),
        h("div", "stage", this.#surface, this.#status.element, this.#tooltip.element),
        this.#bar,
      ),
      this.#side.element,
      this.#side.divider,
      this.#run.element,
    );
    element.replaceChildren(
      h(
        "style",
        {},
        style,
        controlsStyle,
        costsStyle,
        fileStyle,
        sitesStyle,
        inspectorStyle,
        outlineStyle,
        valuesStyle,
      ),
      this.#root,
    );
  }

  /** Switches between the whole run and the graphs. */
  #showRun(isShown: boolean): void {
    this.#viewState.update({ isRunHidden: !isShown });
    this.#showTitle();
    (isShown ? this.#run.element : this.#toRun).focus({ preventScroll: true });
  }

  #goToOutline(): void {
    this.#side.choose(true);
    this.#outline.focus();
  }

  #setTheme(theme: Theme, isThemeChosen: boolean): void {
    this.#viewState.update({ theme, isThemeChosen });
    this.#root.dataset.theme = theme;
    this.#canvas.palette = PALETTES[theme];
    this.#canvas.redraw();
    this.#showSelected();
  }

  #showCatalog(drawn: Chosen): void {
    this.#drawn = drawn;
    this.#showTitle();
    this.#showSites();
  }

  #showTitle(): void {
    const catalog = this.host.catalog();
    this.#entry = graphRowFor(catalog, this.#drawn.key) ?? this.#entry;
    this.#toolbar.showEntries(catalog, this.#entry);
    const hasList = catalog.sites.length > 0 || Boolean(catalog.run);
    this.#root.toggleAttribute("data-sites-only", !this.#shown.key && hasList);
    // Without a graph there is no toolbar.
    const home = this.#shown.key ? this.#toolbar.element : this.#side.element;
    if (catalog.run && this.#toRun.parentElement !== home) home.prepend(this.#toRun);
    this.#root.toggleAttribute(
      "data-run",
      Boolean(catalog.run) && !this.#viewState.state.isRunHidden,
    );
    this.#run.show(catalog);
  }

  #showSites(): void {
    this.#canvas.mark(marksOf(this.host.catalog(), this.#drawn.key));
    keepingFocus(this.#root, this.#surface, () =>
      this.#sites.show(this.host.catalog(), this.#drawn.key),
    );
  }

  /** Follows a graph or an op that Python, or another view of the same widget, has chosen. */
  #follow(shown: Chosen): void {
    if (shown.key === this.#shown.key && shown.path === this.#shown.path) return;
    this.#viewState.deferToHost();
    if (shown.path) this.#viewState.update({ isRunHidden: true });
    this.#showTitle();
    if (shown.key !== this.#shown.key) {
      void this.#load(shown);
    } else {
      this.#shown = shown;
      this.#act((navigator) => navigator.reveal(shown.path));
    }
  }

  #choose(shown: Chosen): void {
    const isInView = shown.path && shown.key === this.#shown.key && this.#navigator;
    if (isInView) this.#act((navigator) => navigator.reveal(shown.path));
    else void this.#load(shown);
  }

  async #load(shown: Chosen): Promise<void> {
    const turn = ++this.#latestLoad;
    this.#setShown(shown);
    // The list already shows the user's choice, but it must name the graph that is drawn.
    this.#showTitle();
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
        try {
          await this.#draw(shown, await fetched);
        } catch (error) {
          if (error instanceof Cancelled && this.#navigator) return this.#keepPicture(turn);
          this.#navigator = undefined;
          this.#comparison.show(null);
          this.#canvas.show(undefined, this.#canvas.camera, undefined);
          this.#showCatalog(shown);
          throw error;
        } finally {
          this.#search.refresh();
          this.#showPanels();
        }
      },
      () => void this.#load(shown),
    );
  }

  async #draw(shown: Chosen, start: string): Promise<void> {
    const graph = await startOf(start);
    const parts = new Parts(
      graph,
      (part) => this.host.graph(shown.key, part),
      (arrival) => this.#status.waitFor(arrival),
    );
    this.#comparison.show(graph.compared);
    graph.overlay = new Map(Object.entries(this.#viewState.cached(shown.key).counts ?? {}));
    await this.#colourBy.apply(shown.key, parts);
    if (!this.#canvas.measure()) await this.#canvas.sized;
    this.#side.measure();
    const navigator = new Navigator(parts, this.#canvas, this.#tools, (view) =>
      this.#updateBar(view),
    );
    const { place } = this.#viewState.state;
    const isRestored = !this.#navigator && place?.key === shown.key;
    await (isRestored ? navigator.restore(place) : navigator.start(this.#navigator));
    this.#navigator = navigator;
    this.#showCatalog(shown);
    const path = this.#shown.key === shown.key && this.#shown.path;
    if (path && path !== navigator.selected?.id) await navigator.reveal(path);
    if (!this.#canvas.scene?.boxes.size) this.#status.say("This function builds no ops.");
  }

  #keepPicture(turn: number): void {
    this.#comparison.show(this.#navigator?.parts.graph.compared ?? null);
    if (turn === this.#latestLoad) this.#setShown(this.#drawn);
  }

  /** Searches the parts that are loaded, and again when the rest of a large graph arrives. */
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
        // Controls such as the "All ops" switch must go back to matching the picture.
        this.#showPanels();
        throw error;
      }
      // If the host has asked for something else meanwhile, that request comes next and wins.
      const { selected } = navigator;
      this.#drawn = { key: this.#drawn.key, path: selected?.row?.op ? selected.id : "" };
      this.#savePlace();
      if (this.#shown === asked && asked.key === this.#drawn.key) this.#setShown(this.#drawn);
      this.#showPanels();
    });
  }

  #setShown({ key, path }: Chosen): void {
    this.#shown = { key, path };
    const known = this.host.shown();
    if (known.key !== key || known.path !== path) this.#send();
  }

  #send(): void {
    const { key, path } = this.#shown;
    this.host.setShown({ key, path, view: this.#viewState.state });
  }

  #savePlace(): void {
    if (this.#navigator) this.#viewState.update({ place: this.#navigator.place(this.#drawn.key) });
  }

  #showPanels(): void {
    const { view, selected } = this.#navigator ?? {};
    this.#root.toggleAttribute("data-has-selection", Boolean(selected));
    keepingFocus(this.#root, this.#surface, () => {
      this.#toolbar.showPlace(view?.root);
      this.#showSelected();
      this.#outline.show(view, selected);
      this.#stepper.show(view && runInView(view, selected));
      this.#updateBar(view);
    });
    this.#savePlace();
  }

  #showSelected(): void {
    const { view, selected } = this.#navigator ?? {};
    const graph = view?.root.tree.graph;
    this.#colourBy.show(view, this.#canvas.palette);
    this.#inspector.show(selected, this.#canvas.palette, !graph?.compared && !graph?.colouring);
  }

  #updateBar(view: View | undefined): void {
    keepingFocus(this.#root, this.#surface, () => {
      this.#bar.hidden =
        !view ||
        !(view.root.tree.graph.colouring || view.root.parent || runInView(view, undefined));
    });
    this.#canvas.measure();
  }

  #focus(box: Box): void {
    this.#act((navigator) => navigator.focus(box));
  }

  #click({ box, part, mark }: Hit): void {
    this.#tooltip.show({}, { x: 0, y: 0 });
    if (mark) this.#act((navigator) => navigator.reveal(mark.path));
    else if (box && part === "focus") this.#focus(box);
    else if (box?.canOpen && part !== "inside") this.#act((navigator) => navigator.toggle(box));
    else this.#act((navigator) => navigator.select(box));
  }

  #press(event: KeyboardEvent): void {
    if (isForNotebook(event)) return;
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
    const name = (this.#entry?.name ?? "graph").replace(/[^\p{L}\p{N}_-]+/gu, "_");
    h("a", { href: await this.#canvas.image(format), download: `${name}.${format}` }).click();
  }
}
