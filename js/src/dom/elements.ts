// Builds elements. Text always goes in as text nodes, so no name is ever read as markup.

import { breakable } from "./words.ts";

type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string | number | boolean | undefined | ((event: never) => void)>;

export function h<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  attributes: Attributes | string = {},
  ...children: (Child | Child[])[]
): HTMLElementTagNameMap[K] {
  const element = document.createElement(tag);
  const given = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(given)) {
    if (typeof value === "function")
      element.addEventListener(name.slice(2), value as EventListener);
    else if (name === "class") element.className = String(value).replace(/\S+/g, "graphlens-$&");
    else if (value !== undefined) element.setAttribute(name, String(value));
  }
  fill(element, children.flat());
  if (element.classList.contains("graphlens-cut")) allowBreaks(element);
  return element;
}

function allowBreaks(element: Element): void {
  for (const child of [...element.childNodes]) {
    if (child instanceof Text) child.replaceWith(...breakable(child.data));
    else if (child instanceof Element) allowBreaks(child);
  }
}

export function fill(element: Element, children: Child[]): void {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

export function button(label: Child | Child[], attributes: Attributes, onclick: () => void) {
  return h("button", { type: "button", ...attributes, onclick }, label);
}

/** A titled part of the side bar that can be folded away. */
export function panel(title: string, name: string, content: HTMLElement): HTMLElement {
  const heading = button(title, { class: "heading", "aria-expanded": true }, () => {
    content.hidden = !content.hidden;
    heading.ariaExpanded = String(!content.hidden);
  });
  content.classList.add("graphlens-scrolls");
  return h("section", { class: `panel ${name}`, "aria-label": title }, heading, content);
}

/** Scrolls only the list: `scrollIntoView` would move the notebook too. */
export function scrollTo(list: HTMLElement, element: Element): void {
  const [outer, inner] = [list.getBoundingClientRect(), element.getBoundingClientRect()];
  if (inner.top < outer.top) list.scrollTop -= outer.top - inner.top;
  else if (inner.bottom > outer.bottom) list.scrollTop += inner.bottom - outer.bottom;
}

/** Writes a count with commas. `toLocaleString` takes 10 ms at its first call. */
export function grouped(count: number): string {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

export function counted(count: number, noun: string): string {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function andMore(rest: number, hint = ""): HTMLElement[] {
  return rest > 0 ? [h("p", "faint", `and ${grouped(rest)} more${hint}`)] : [];
}
