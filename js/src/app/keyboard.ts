// Shares the keyboard with the notebook, and manages the focus.

const SUPPRESS = "data-lm-suppress-shortcuts";

/** True for notebook keys, such as save or run. In a list, Shift+Enter is the explorer's. */
export function isForNotebook({ key, ctrlKey, metaKey, altKey, shiftKey, target }: KeyboardEvent) {
  const isInList = (target as Element).closest?.("[role=tree], [role=searchbox]");
  return ctrlKey || metaKey || (key === "Enter" && (altKey || (shiftKey && !isInList)));
}

/** JupyterLab would take `d d` or `x` for its own commands, unless this attribute is set. */
export function shareKeys(root: HTMLElement, signal: AbortSignal): void {
  root.toggleAttribute(SUPPRESS, true);
  const decide = (event: KeyboardEvent) => root.toggleAttribute(SUPPRESS, !isForNotebook(event));
  addEventListener("keydown", decide, { capture: true, signal });
}

/** Runs `change`. If that removes or hides the focused element, `fallback` gets the focus. */
export function keepingFocus(root: HTMLElement, fallback: HTMLElement, change: () => void): void {
  const hadFocus = root.contains(document.activeElement);
  change();
  const now = document.activeElement as HTMLElement | null;
  if (hadFocus && !(root.contains(now) && now?.offsetParent))
    fallback.focus({ preventScroll: true });
}

/** Makes a group of buttons one Tab stop. The arrow keys move within it. */
export function asOneTabStop(group: HTMLElement): void {
  const buttons = [...group.querySelectorAll("button")];
  const stopAt = (stop: unknown) => {
    for (const each of buttons) each.tabIndex = each === stop ? 0 : -1;
  };
  stopAt(buttons[0]);
  group.role = "toolbar";
  group.addEventListener("focusin", ({ target }) => stopAt(target));
  group.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const index = buttons.indexOf(event.target as HTMLButtonElement);
    buttons.at((index + step) % buttons.length)?.focus();
  });
}
