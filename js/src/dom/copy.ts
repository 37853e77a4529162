// Builds a button that copies text.

import { button, h } from "./elements.ts";

const CONFIRMATION_MS = 1500;

async function copy(text: string, beside: HTMLElement): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served over plain HTTP, or sits in a frame, has no clipboard.
    const field = h("textarea", { style: "position: fixed; opacity: 0" }, text);
    beside.after(field);
    field.select();
    const isCopied = document.execCommand("copy");
    field.remove();
    beside.focus();
    return isCopied;
  }
}

/** The text is kept on the element, where an update in place can change it. */
export function copyButton(text: string, label: string): HTMLElement {
  const attributes = { class: "link", "aria-label": label, title: label, "data-text": text };
  const action = button("Copy", attributes, () =>
    copy(action.dataset.text ?? "", action).then((isCopied) => {
      action.textContent = isCopied ? "Copied" : "Not copied";
      setTimeout(() => action.replaceChildren("Copy"), CONFIRMATION_MS);
    }),
  );
  return action;
}
