// Shows a scrolling list. Of a long one, only the rows near the view are in the page.

import { scrollTo } from "./elements.ts";
import { morph } from "./morph.ts";

// A shorter list stays whole, so that the browser's own find reaches every row.
const LONG = 300;
const SPARE_PIXELS = 400;

export interface Rows {
  count: number;
  /** The assumed height of a row that has not been drawn yet. */
  usualHeight: number;
  draw(index: number): HTMLElement;
  /** A row with the same key in the next `show` keeps its measured height. */
  key?(index: number): string;
  /** A row with the same identity in the next `show` keeps its elements. */
  identity?(index: number): string;
  /** Whether Tab stops in this row. */
  isTabStop?(index: number): boolean;
}

export class VirtualList {
  #rows: Rows = { count: 0, usualHeight: 0, draw: () => document.createElement("div") };
  #drawn = new Map<number, HTMLElement>();
  #heights = new Float64Array(0);
  /** Where each row starts, and last of all where the list ends. */
  #tops = new Float64Array(1);
  readonly #measured = new Map<string, number>();
  #held = -1;

  constructor(readonly element: HTMLElement) {
    const follow = () => this.#isLong && this.#update();
    element.addEventListener("scroll", follow, { passive: true });
    element.addEventListener("focusin", follow);
    new ResizeObserver(follow).observe(element);
  }

  get #isLong(): boolean {
    return this.#rows.count >= LONG;
  }

  /** Replaces every row, and keeps the scroll position. */
  show(rows: Rows): void {
    const { scrollTop, clientHeight } = this.element;
    this.#reuse(rows);
    this.#rows = rows;
    this.#held = -1;
    this.element.classList.toggle("graphlens-virtual", this.#isLong);
    if (this.#isLong) {
      this.#heights = new Float64Array(rows.count).map(
        (_, index) => (rows.key && this.#measured.get(rows.key(index))) || rows.usualHeight,
      );
      this.#addUp();
      this.#drawAround(scrollTop, clientHeight);
      this.#update();
    } else {
      this.#keepOnly(Array.from({ length: rows.count }, (_, index) => index));
    }
  }

  /** Returns this row's element. It stays in the page at any scroll, until another is held. */
  hold(index: number): HTMLElement | undefined {
    this.#held = index;
    if (this.#isLong) this.#update();
    return this.#drawn.get(index);
  }

  /** Holds the row, and scrolls no more than is needed to show it. */
  reveal(index: number): void {
    const row = this.hold(index);
    if (!row) return;
    scrollTo(this.element, row);
    if (!this.#isLong) return;
    // Its neighbours, now drawn, may be taller than was thought.
    this.#update();
    scrollTo(this.element, row);
  }

  /** The row that holds this node, or -1. */
  indexOf(node: EventTarget | null): number {
    for (const [index, row] of this.#drawn) if (row.contains(node as Node | null)) return index;
    return -1;
  }

  #reuse(rows: Rows): void {
    const earlier = new Map([...this.#drawn].map(([at, row]) => [this.#rows.identity?.(at), row]));
    const kept = new Map<number, HTMLElement>();
    for (let index = 0; rows.identity && index < rows.count; index++) {
      const row = earlier.get(rows.identity(index));
      if (!row) continue;
      earlier.delete(rows.identity(index));
      morph(row, rows.draw(index));
      kept.set(index, row);
    }
    const staying = new Set(kept.values());
    for (const row of this.#drawn.values()) if (!staying.has(row)) row.remove();
    this.#drawn = kept;
  }

  #update(): void {
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    const isAtEnd = scrollTop > 0 && scrollTop + clientHeight >= scrollHeight - 1;
    const anchor = this.#indexAt(scrollTop);
    const before = this.#top(anchor);
    this.#drawAround(scrollTop, clientHeight);
    if (!this.#measure()) return;
    // Heights that replace guesses must not move what is being read.
    const wanted = isAtEnd ? this.#top(this.#rows.count) : scrollTop + this.#top(anchor) - before;
    this.#drawAround(wanted, clientHeight);
    if (Math.abs(wanted - this.element.scrollTop) >= 1) this.element.scrollTop = wanted;
  }

  #drawAround(scrollTop: number, height: number): void {
    const { count } = this.#rows;
    const top = Math.min(scrollTop, this.#top(count) - height);
    const wanted = new Set([this.#held, ...this.#tabStops()]);
    const last = this.#indexAt(top + height + SPARE_PIXELS);
    for (let index = this.#indexAt(top - SPARE_PIXELS); index <= last; index++) wanted.add(index);
    this.#keepOnly([...wanted].filter((each) => each >= 0 && each < count).sort((a, b) => a - b));
    let next = 0;
    for (const [index, row] of this.#drawn) {
      row.style.marginTop = `${this.#top(index) - this.#top(next)}px`;
      next = index + 1;
    }
    this.element.style.setProperty("--below", `${this.#top(count) - this.#top(next)}px`);
  }

  /** The focused row, and each row that Tab can reach next, from within the list or outside. */
  #tabStops(): number[] {
    const { count, isTabStop } = this.#rows;
    const focused = this.indexOf(document.activeElement);
    if (!isTabStop) return [focused];
    const from = (start: number, step: number) => {
      let index = start + step;
      while (index >= 0 && index < count && !isTabStop(index)) index += step;
      return index;
    };
    return [focused, from(focused, 1), from(focused, -1), from(-1, 1), from(count, -1)];
  }

  /** Draws only these rows, given in rising order. A row is never moved: it would lose focus. */
  #keepOnly(indexes: number[]): void {
    const earlier = this.#drawn;
    this.#drawn = new Map(
      indexes.map((each) => [each, earlier.get(each) ?? this.#rows.draw(each)]),
    );
    for (const [index, row] of earlier) if (!this.#drawn.has(index)) row.remove();
    let next = this.element.firstElementChild;
    for (const row of this.#drawn.values()) {
      if (row === next) next = row.nextElementSibling;
      else this.element.insertBefore(row, next);
    }
  }

  /** Measures the drawn rows. True if any height differs from the assumed one. */
  #measure(): boolean {
    let hasChanged = false;
    for (const [index, row] of this.#drawn) {
      // Far down a list, rectangles lose their fractions of a pixel. A hidden row has no height.
      const height = row.offsetHeight;
      if (!height || height === this.#heights[index]) continue;
      hasChanged = true;
      this.#heights[index] = height;
      if (this.#rows.key) this.#measured.set(this.#rows.key(index), height);
    }
    if (hasChanged) this.#addUp();
    return hasChanged;
  }

  #addUp(): void {
    this.#tops = new Float64Array(this.#heights.length + 1);
    this.#heights.forEach((height, index) => {
      this.#tops[index + 1] = this.#top(index) + height;
    });
  }

  #top(index: number): number {
    return this.#tops[index] ?? 0;
  }

  #indexAt(offset: number): number {
    let [low, high] = [0, this.#rows.count - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.#top(middle) <= offset) low = middle;
      else high = middle - 1;
    }
    return low;
  }
}
