// Puts questions to the kernel so that a long run can be stopped.

import type { Answer } from "../../protocol/schema.ts";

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

/** Tells once if the weights change, for as long as `element` is in sight and `signal` holds. */
export function onWeightsChanged(
  probe: Probe,
  element: HTMLElement,
  signal: AbortSignal,
  tell: (words: string) => void,
): void {
  let isInSight = false;
  const observer = new IntersectionObserver((entries) => {
    isInSight = Boolean(entries.at(-1)?.isIntersecting);
  });
  observer.observe(element);
  const check = async () => {
    const isDue = isInSight && !document.hidden && !signal.aborted;
    const words = isDue && (await probe({ ask: "changed" }).catch((): Answer => ({}))).notes?.[0];
    if (words && !signal.aborted) tell(words);
    if (words || signal.aborted) observer.disconnect();
    else setTimeout(check, MS_BETWEEN_CHECKS);
  };
  setTimeout(check, MS_BETWEEN_CHECKS);
}
