// Follows the notebook's theme, or the system's where the page states none.

import type { Theme } from "../plot/palette.ts";

const systemPrefersDark = () => matchMedia("(prefers-color-scheme: dark)");

export function pageTheme(): Theme {
  const { body, documentElement } = document;
  const stated = body.dataset.vscodeThemeKind ?? documentElement.getAttribute("theme");
  if (stated) return /dark|high-contrast$/.test(stated) ? "dark" : "light";
  if (body.dataset.jpThemeLight) return body.dataset.jpThemeLight === "false" ? "dark" : "light";
  return systemPrefersDark().matches ? "dark" : "light";
}

export function onThemeChange(listener: (theme: Theme) => void, signal: AbortSignal): void {
  let known = pageTheme();
  // A notebook sets its theme again as it starts, which must not undo the user's choice.
  const notify = () => {
    if (pageTheme() === known) return;
    known = pageTheme();
    listener(known);
  };
  const observer = new MutationObserver(notify);
  const attributeFilter = ["data-jp-theme-light", "data-vscode-theme-kind", "theme"];
  for (const each of [document.body, document.documentElement])
    observer.observe(each, { attributeFilter });
  systemPrefersDark().addEventListener("change", notify, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
}
