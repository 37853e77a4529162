// Why a call site traced, what is wrong there, and the fix.

import { h } from "../../dom/elements.ts";
import type { FindingCard, SiteRow } from "../../protocol/schema.ts";

const TITLES: Record<string, string> = {
  retracing: "Retracing",
  failed_trace: "Failed trace",
  unrolled_loop: "Unrolled loop",
  batch_sized_variable: "State sized for one batch",
  stale_value: "Stale value",
};

/** Backticks set off names. */
function prose(text: string): (HTMLElement | string)[] {
  return text.split("`").map((part, index) => (index % 2 ? h("code", "", part) : part));
}

function fix(paragraphs: FindingCard["fix"]): HTMLElement[] {
  return paragraphs.map(([kind, text], index) => {
    if (kind === "code") return h("pre", "", text);
    if (kind === "forecast") return h("p", "proof", text.replace("->", "→"));
    return h("p", "", index === 0 && h("b", "", "Fix: "), prose(text));
  });
}

function card({ kind, place, message, fix: advice }: FindingCard): HTMLElement {
  return h(
    "div",
    { class: "finding", role: "note", "data-kind": kind },
    message && h("p", "", h("b", "", TITLES[kind] ?? kind), h("span", "faint", ` ${place}`)),
    message && h("p", "", prose(message)),
    fix(advice),
  );
}

/** An unfolded site gives each trace's own cause, and needs no sum of them. */
export function explanation(site: SiteRow, isUnfolded: boolean): HTMLElement[] {
  const workers = Object.entries(site.workers).map(([task, count]) => `${task}: ${count}`);
  const reasons = isUnfolded && site.history.length && !site.findings.length ? [] : site.reasons;
  return [
    ...(workers.length ? [h("div", "cause faint", workers.join(", "))] : []),
    ...reasons.map(([count, text]) =>
      h("div", "cause", h("span", "", h("b", "", `${count} × `), prose(text))),
    ),
    ...site.findings.map(card),
  ];
}
