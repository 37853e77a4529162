// Tracks what is open and selected in one graph, and handles each way to change that.

import type { Tools } from "../layout/block.ts";
import { closedView, firstScene } from "../layout/first-view.ts";
import type { Scene } from "../layout/scene.ts";
import { layOut } from "../layout/scene.ts";
import type { Camera } from "../plot/camera.ts";
import { centred, viewport } from "../plot/camera.ts";
import type { Canvas } from "../plot/canvas.ts";
import {
  afterClosing,
  afterOpening,
  afterResizing,
  afterRevealing,
  firstCamera,
} from "../plot/framing.ts";
import type { Mode, Place } from "../protocol/schema.ts";
import { openWithContents, withOpened } from "../visible/opening.ts";
import { placeOf, viewAt } from "../visible/place.ts";
import { search } from "../visible/search.ts";
import { showStepOf, withStep } from "../visible/steps.ts";
import type { Box, View } from "../visible/tree.ts";
import { isOpen, Tree, visibleBoxes } from "../visible/tree.ts";
import type { Parts } from "./parts.ts";

type Framing = typeof afterOpening;

export class Navigator {
  view: View;
  selected: Box | undefined;
  readonly #trees: Record<Mode, Tree>;
  readonly #closedByUser = new Set<string>();

  constructor(
    readonly parts: Parts,
    readonly canvas: Canvas,
    readonly tools: Tools,
    /** Shows or hides the controls that a view needs, which changes the space for the picture. */
    readonly updateBar: (view: View) => void,
  ) {
    const { graph } = parts;
    this.#trees = { folded: new Tree(graph, "folded"), full: new Tree(graph, "full") };
    this.view = { root: this.#trees.folded.root, open: new Set() };
  }

  get #tree(): Tree {
    return this.view.root.tree;
  }

  /** Shows the first view. Another trace of the same code opens like the last, for comparing. */
  async start(previous?: Navigator): Promise<void> {
    const mode = previous ? previous.#tree.mode : "folded";
    if (mode === "full") await this.parts.need("full");
    const { root } = this.#trees[mode];
    this.updateBar({ root, open: new Set() });
    const wanted = [...(previous?.view.open ?? [])];
    const isAlike =
      !root.tree.graph.compared && wanted.length > 0 && wanted.every((id) => root.tree.find(id));
    const scene = await (isAlike
      ? this.#layOut({ root, open: new Set(wanted) })
      : firstScene(root, this.canvas.screen, this.tools));
    const isSameSize = isAlike && scene.boxes.size === this.canvas.scene?.boxes.size;
    this.#show(scene, isSameSize && !previous?.view.root.parent ? this.canvas.camera : undefined);
  }

  place(key: string): Place {
    const { camera, screen } = this.canvas;
    const seen = { ...viewport(camera, screen), scale: camera.scale };
    return { key, ...placeOf(this.view), selected: this.selected?.id ?? "", camera: seen };
  }

  async restore(place: Place): Promise<void> {
    const tree = this.#trees[place.mode];
    if (place.mode === "full") await this.parts.need("full");
    const ids = [place.root, place.selected, ...place.open];
    if (ids.some((id) => id && !tree.find(id))) await this.parts.need("bodies");
    const view = viewAt(tree, place);
    if (view.root.isMissing) await this.parts.need("bodies");
    const scene = await this.#layOut(view);
    this.selected = tree.find(place.selected);
    this.updateBar(view);
    this.#show(scene, centred(place.camera, this.canvas.screen, place.camera.scale));
  }

  search(query: string): Box[] {
    return search([...new Set([this.#tree, this.#trees.full])], query);
  }

  /** Selects a box that is in view, and leaves the camera alone. */
  select(box: Box | undefined): void {
    this.selected = box && this.#tree.find(box.id);
    this.canvas.show(this.canvas.scene, this.canvas.camera, this.selected);
  }

  async toggle({ id }: Box): Promise<void> {
    const box = this.#tree.find(id);
    if (!box) return;
    this.selected = box;
    if (!isOpen(this.view, box)) {
      if (box.isMissing) await this.parts.need("bodies");
      this.#closedByUser.delete(id);
      return this.#change(openWithContents(this.view, box, this.#closedByUser), box, afterOpening);
    }
    this.#closedByUser.add(id);
    const open = new Set(this.view.open);
    open.delete(id);
    return this.#change({ ...this.view, open }, box, afterClosing);
  }

  /** Opens a box's ancestors and selects it. If the box is folded away, turns on "All ops". */
  async reveal(id: string): Promise<void> {
    if (id && !this.#tree.find(id)) await this.parts.need("bodies");
    if (id && !this.#tree.find(id)) await this.parts.need("full");
    const box = this.#tree.find(id) ?? this.#trees.full.find(id) ?? this.#trees.folded.find(id);
    this.selected = box;
    if (!box) return this.select(undefined);
    showStepOf(box);
    const root = this.view.root.contains(box) ? this.view.root : box.tree.root;
    const isVisible = root === this.view.root && this.canvas.scene?.boxes.has(box);
    const view = isVisible
      ? this.view
      : withOpened({ root, open: this.view.open }, box.ancestors.slice(1));
    return this.#change(view, box, afterRevealing);
  }

  async focus({ id }: Box): Promise<void> {
    const root = this.#tree.find(id) ?? this.#tree.root;
    if (root.isMissing) await this.parts.need("bodies");
    const view = { root, open: this.view.open };
    const opened = root.parent ? openWithContents(view, root, this.#closedByUser) : view;
    this.#show(await this.#layOut(withOpened(opened, root.ancestors.slice(1))));
  }

  async closeAll(): Promise<void> {
    const scene = await this.#layOut(closedView(this.#tree.root));
    this.selected = undefined;
    this.#closedByUser.clear();
    this.#show(scene);
  }

  async setMode(mode: Mode): Promise<void> {
    if (mode === "full") await this.parts.need("full");
    const tree = this.#trees[mode];
    const root = tree.find(this.view.root.id) ?? tree.root;
    this.selected = this.selected && tree.find(this.selected.id);
    // A scope that held one op, and so was no box, must not hide what was in view.
    const visible = [...(this.canvas.scene?.boxes.keys() ?? [])].map((box) => tree.find(box.id));
    for (const box of visible) if (box) showStepOf(box);
    const around = visible.flatMap((box) => box?.ancestors.slice(1) ?? []);
    const view = withOpened({ root, open: this.view.open }, around);
    if (this.selected && root.contains(this.selected)) {
      return this.#change(view, this.selected, afterRevealing);
    }
    this.#show(await this.#layOut(view));
  }

  async layOutAgain(): Promise<void> {
    this.#show(await this.#layOut({ ...this.view }), this.canvas.camera);
  }

  /** Lays out again after the text on every box has changed, and keeps the same part in view. */
  async layOutInPlace(): Promise<void> {
    const { scene: before, camera } = this.canvas;
    const after = await this.#layOut({ ...this.view });
    this.updateBar(after.view);
    this.#show(after, before && afterResizing(camera, this.canvas.screen, before, after));
  }

  async showStep(run: Box, step: number): Promise<void> {
    if (step === run.step) return;
    const [view, selected] = withStep(this.view, run, step, this.selected);
    this.selected = selected;
    this.#show(await this.#layOut(view), this.canvas.camera);
  }

  async #layOut(view: View): Promise<Scene> {
    const isNeeded = (box: Box) => box.isMissing && isOpen(view, box);
    if (visibleBoxes(view).some(isNeeded)) await this.parts.need("bodies");
    return layOut(view, this.tools);
  }

  async #change(view: View, box: Box, frame: Framing): Promise<void> {
    const before = this.canvas.scene;
    const after = before?.view === view ? before : await this.#layOut(view);
    this.updateBar(after.view);
    const { camera, screen } = this.canvas;
    this.#show(after, frame({ camera, screen, before, after, box }));
  }

  #show(scene: Scene, camera?: Camera): void {
    this.view = scene.view;
    this.updateBar(scene.view);
    this.canvas.show(scene, camera ?? firstCamera(scene, this.canvas.screen), this.selected);
  }
}
