// Sends questions to the kernel in a way that lets the user stop a long run.

import type { Answer, Dated } from "../../protocol/schema.ts";

type Probe = (question: object) => Promise<Answer>;

const MS_BETWEEN_CHECKS = 2000;

/** The kernel answers with nothing while the run goes on, and is then asked again. */
export async function ask(probe: Probe, question: object, stop: AbortSignal): Promise<Answer> {
  const ticket = Math.random().toString(36);
  // Stopping must work even if the kernel is busy or gone.
  const stopped = new Promise<undefined>((resolve) => {
    stop.addEventListener("abort", () => resolve(undefined));
  });
  while (!stop.aborted) {
    const answer = await Promise.race([probe({ ...question, ticket }), stopped]);
    if (answer && Object.keys(answer).length) return answer;
  }
  probe({ ask: "stop", ticket }).catch(() => undefined);
  throw new Error("The run was stopped.");
}

/** A result that is scrolled out of its panel is still saved, so the whole explorer counts. */
function isExplorerInView(element: HTMLElement): boolean {
  const bounds = element.closest(".graphlens")?.getBoundingClientRect();
  return Boolean(bounds && bounds.bottom > 0 && bounds.top < innerHeight);
}

/**
 * Calls `notify` once when the weights differ from a result's. It checks while the explorer is in
 * view, until `signal` aborts. The result has their checksum, so this also works after a reload.
 */
export function onWeightsChanged(
  probe: Probe,
  { state, isStale }: Dated,
  element: HTMLElement,
  signal: AbortSignal,
  notify: () => void,
): void {
  if (!state || isStale) return;
  const check = async () => {
    const shouldAsk = isExplorerInView(element) && !document.hidden && !signal.aborted;
    const hasChanged =
      shouldAsk && (await probe({ ask: "changed", state }).catch((): Answer => ({}))).isStale;
    if (hasChanged && !signal.aborted) notify();
    if (!hasChanged && !signal.aborted) setTimeout(check, MS_BETWEEN_CHECKS);
  };
  setTimeout(check, MS_BETWEEN_CHECKS);
}
