// How the explorer shares the keyboard with the notebook, and keeps out of the user's way.

const SUPPRESS = "data-lm-suppress-shortcuts";

/** Saving, running the cell and the like. In a list, Shift+Enter has a meaning of its own. */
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

/** Where `change` removes or hides the element that had the focus, `fallback` takes it. */
export function keepingFocus(root: HTMLElement, fallback: HTMLElement, change: () => void): void {
  const hadFocus = root.contains(document.activeElement);
  change();
  const now = document.activeElement as HTMLElement | null;
  if (hadFocus && !(root.contains(now) && now?.offsetParent))
    fallback.focus({ preventScroll: true });
}

/** Puts off an update of `element` while the user presses on it or has text in it selected. */
export function whenUndisturbed(element: HTMLElement, update: () => void, signal: AbortSignal) {
  let [isPressed, isDue] = [false, false];
  const attempt = () => {
    const selection = getSelection();
    const isSelected = selection?.type === "Range" && selection.containsNode(element, true);
    if (!isDue || isPressed || isSelected) return;
    isDue = false;
    update();
  };
  // The click comes after the release, and must still find its button.
  const release = () =>
    setTimeout(() => {
      isPressed = false;
      attempt();
    });
  const press = () => {
    isPressed = true;
  };
  element.addEventListener("pointerdown", press, { signal });
  addEventListener("pointerup", release, { signal, capture: true });
  addEventListener("pointercancel", release, { signal, capture: true });
  document.addEventListener("selectionchange", attempt, { signal });
  return () => {
    isDue = true;
    attempt();
  };
}
