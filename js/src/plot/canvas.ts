// Keeps the Plotly drawing on screen up to date, and moves its camera.

import type { Point, Size } from "../layout/geometry.ts";
import { grown } from "../layout/geometry.ts";
import type { Scene } from "../layout/scene.ts";
import { BAR_HEIGHT } from "../layout/text.ts";
import type { Box } from "../visible/tree.ts";
import type { Camera } from "./camera.ts";
import { centred, panned, toPicture, viewport, zoomed } from "./camera.ts";
import { figureOf, LEGEND_HEIGHT } from "./figure.ts";
import { listenForGestures } from "./gestures.ts";
import type { Hit } from "./hit.ts";
import { hitTest } from "./hit.ts";
import { purge, withPlotly } from "./library.ts";
import type { Mark } from "./marks.ts";
import { Minimap } from "./minimap.ts";
import type { Palette } from "./palette.ts";

export interface CanvasEvents {
  click(hit: Hit): void;
  hover(hit: Hit, point: Point): void;
  /** Called when the drawing starts or stops lagging behind what it should show. */
  busy(isBusy: boolean): void;
  /** The camera has moved. */
  moved(): void;
  failed(error: unknown): void;
}

// With MathJax on the page, Plotly would typeset a name that has two dollar signs.
const CONFIG = { staticPlot: true, typesetMath: false };
const REDRAW_WHILE_MOVING_MS = 60;
const LARGEST_PNG_SIDE = 16_000;
const LARGEST_PNG_AREA = 100e6;

export class Canvas {
  camera: Camera = { x: 0, y: 0, scale: 1 };
  scene: Scene | undefined;
  readonly minimap = new Minimap((point) =>
    this.move(centred({ ...point, width: 0, height: 0 }, this.#screen, this.camera.scale)),
  );
  #selected: Box | undefined;
  #marks: Mark[] = [];
  #drawnWith = this.camera;
  #screen: Size = { width: 0, height: 0 };
  #timer: ReturnType<typeof setTimeout> | undefined;
  readonly #plot = document.createElement("div");
  /** Resolves once the canvas has a size. A notebook may build a view before it shows it. */
  readonly sized: Promise<void>;

  constructor(
    readonly element: HTMLElement,
    public palette: Palette,
    readonly events: CanvasEvents,
    readonly signal: AbortSignal,
  ) {
    this.#plot.className = "graphlens-plot";
    this.#plot.ariaHidden = "true";
    element.prepend(this.#plot);
    this.sized = new Promise((resolve) => {
      const observer = new ResizeObserver(() => this.measure() && resolve());
      observer.observe(element);
      signal.addEventListener("abort", () => observer.disconnect());
    });
    const hit = (point: Point) =>
      this.scene
        ? hitTest(this.scene, toPicture(this.camera, point), this.#marks, this.camera.scale)
        : {};
    listenForGestures(
      element,
      {
        pan: (by) => this.move(panned(this.camera, by)),
        zoom: (factor, about) => this.zoom(factor, about),
        fit: () => this.fit(),
        click: (point) => events.click(hit(point)),
        hover: (point) => events.hover(point ? hit(point) : {}, point ?? { x: 0, y: 0 }),
      },
      signal,
    );
    signal.addEventListener("abort", () => {
      clearTimeout(this.#timer);
      void purge(this.#plot);
    });
  }

  get screen(): Size {
    return this.#screen;
  }

  /** Reads the element's current size. False while it has none. */
  measure(): boolean {
    const { clientWidth: width, clientHeight: height } = this.element;
    if (width < 10 || height < 10) return false;
    this.#resize({ width, height });
    return true;
  }

  show(scene: Scene | undefined, camera: Camera, selected: Box | undefined): void {
    this.scene = scene;
    this.camera = camera;
    this.#selected = selected;
    this.redraw();
  }

  mark(marks: Mark[]): void {
    if (JSON.stringify(marks) === JSON.stringify(this.#marks)) return;
    this.#marks = marks;
    if (this.scene) this.redraw();
  }

  /** Moves the last drawing at once with a CSS transform, and redraws it a moment later. */
  move(camera: Camera): void {
    this.camera = camera;
    const drawn = this.#drawnWith;
    const [x, y] = [(drawn.x - camera.x) * camera.scale, (drawn.y - camera.y) * camera.scale];
    this.#plot.style.transform = `translate(${x}px, ${y}px) scale(${camera.scale / drawn.scale})`;
    this.#timer ??= setTimeout(() => this.redraw(), REDRAW_WHILE_MOVING_MS);
    this.minimap.show(this.scene, camera, this.#screen, this.palette);
    this.events.moved();
    this.events.busy(true);
  }

  zoom(
    factor: number,
    about: Point = { x: this.#screen.width / 2, y: this.#screen.height / 2 },
  ): void {
    this.move(zoomed(this.camera, factor, about));
  }

  fit(): void {
    if (this.scene) this.move(centred(this.scene.bounds, this.#screen));
  }

  redraw(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (this.signal.aborted) return;
    // Plotly measures text on the page, so the temporary transform must be removed first.
    this.#plot.style.transform = "";
    this.#drawnWith = this.camera;
    this.minimap.show(this.scene, this.camera, this.#screen, this.palette);
    this.events.busy(true);
    const { scene, camera, palette } = this;
    const figure =
      scene && figureOf(scene, camera, this.#screen, palette, this.#selected, false, this.#marks);
    withPlotly<unknown>((plotly) =>
      figure ? plotly.react(this.#plot, figure.data, figure.layout, CONFIG) : purge(this.#plot),
    )
      .then(() => this.events.busy(this.#timer !== undefined))
      .catch(this.events.failed);
  }

  /** The whole picture as it is opened, whatever part is on screen, as a data URL. */
  image(format: "svg" | "png"): Promise<string> {
    const whole = grown((this.scene as Scene).bounds, 12);
    const legend = this.scene?.view.root.tree.graph.colouring ? LEGEND_HEIGHT : 0;
    const size = { width: Math.ceil(whole.width), height: Math.ceil(whole.height) + legend };
    const figure = figureOf(
      this.scene as Scene,
      { x: whole.x, y: whole.y, scale: 1 },
      size,
      this.palette,
      undefined,
      true,
      this.#marks,
    );
    const largest = Math.min(
      LARGEST_PNG_SIDE / Math.max(size.width, size.height),
      Math.sqrt(LARGEST_PNG_AREA / (size.width * size.height)),
    );
    const scale = format === "png" ? Math.min(2, largest) : 1;
    return withPlotly((plotly) =>
      plotly.toImage({ ...figure, config: CONFIG }, { format, ...size, scale }),
    );
  }

  #resize(screen: Size): void {
    const before = this.#screen;
    if (before.width === screen.width && before.height === screen.height) return;
    this.#screen = screen;
    if (!this.scene) return;
    // The bar under the picture has come or gone, which must not move it.
    if (before.width === screen.width && Math.abs(before.height - screen.height) === BAR_HEIGHT) {
      this.move(this.camera);
      return;
    }
    const { x, y, scale } = centred(this.scene.bounds, before);
    const wasFitted = x === this.camera.x && y === this.camera.y && scale === this.camera.scale;
    // A taller view, such as the full screen, shows the same part larger, up to life size.
    const grownScale = this.camera.scale * Math.max(1, screen.height / before.height);
    const scaleNow = Math.min(grownScale, Math.max(1, this.camera.scale));
    const samePart = centred(viewport(this.camera, before), screen, scaleNow);
    this.move(wasFitted ? centred(this.scene.bounds, screen) : samePart);
  }
}
