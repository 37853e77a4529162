// Puts questions to the kernel so that a long run can be stopped.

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

/**
 * Tells once if the weights are no longer those of `result`, for as long as `element` is in sight
 * and `signal` holds. The result carries their checksum, so this also works after a reload.
 */
export function onWeightsChanged(
  probe: Probe,
  { state, isStale }: Dated,
  element: HTMLElement,
  signal: AbortSignal,
  tell: () => void,
): void {
  if (!state || isStale) return;
  let isInSight = false;
  const observer = new IntersectionObserver((entries) => {
    isInSight = Boolean(entries.at(-1)?.isIntersecting);
  });
  observer.observe(element);
  const check = async () => {
    const isDue = isInSight && !document.hidden && !signal.aborted;
    const hasChanged =
      isDue && (await probe({ ask: "changed", state }).catch((): Answer => ({}))).isStale;
    if (hasChanged && !signal.aborted) tell();
    if (hasChanged || signal.aborted) observer.disconnect();
    else setTimeout(check, MS_BETWEEN_CHECKS);
  };
  setTimeout(check, MS_BETWEEN_CHECKS);
}
