// Shows why a call site traced, what is wrong there, and the fix.

import { copyButton } from "../../dom/copy.ts";
import { button, h } from "../../dom/elements.ts";
import { breakable } from "../../dom/words.ts";
import type { FindingCard, PatchChange, SiteRow } from "../../protocol/schema.ts";

/** Renders text in which backticks mark code. */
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

function diff({ name, lines, copy, is_cell }: PatchChange): HTMLElement {
  const label = is_cell ? `Copy all of ${name}, with the fix` : `Copy the patch for ${name}`;
  const rows = lines.map(([mark, text]) => h("div", { "data-mark": mark }, breakable(text)));
  const head = h("div", "diff-head", h("span", "faint cut", name), copyButton(copy, label));
  return h("div", "diff", head, h("pre", "", rows));
}

/** Only `graphlens fix` runs a patch, so a card's patch has never been run. */
function safetyMark([isSafe, why]: [boolean, string]): HTMLElement {
  const mark = h("b", "", isSafe ? "Safe patch" : "Unsafe patch");
  const attributes = { class: "safety", "data-safe": String(isSafe) };
  return h("p", attributes, mark, h("span", "faint", " (not run)"), ". ", prose(why));
}

/** Opens a graph, and selects an op in it. */
export type Choose = (key: string, path?: string) => void;

function link([key, path]: [string, string], choose: Choose): HTMLElement {
  const attributes = { class: "link", "data-key": key, "data-path": path };
  const action = button("Show in the picture", attributes, () =>
    choose(action.dataset.key ?? "", action.dataset.path),
  );
  return h("p", "", action);
}

export function card(finding: FindingCard, choose: Choose): HTMLElement {
  const { kind, title, place, message, fix: advice, changes, safety, related, op } = finding;
  return h(
    "div",
    { class: "finding", role: "note", "data-kind": kind },
    message && h("p", "", h("b", "", title), h("span", "faint", ` ${place}`)),
    message && h("p", "", prose(message)),
    related.map(([at, text]) => h("p", "", h("span", "faint", `See ${at}: `), h("code", "", text))),
    op && link(op, choose),
    fix(advice),
    safety && safetyMark(safety),
    changes.map(diff),
  );
}

/** Explains a call site. An unfolded one lists each trace's cause, so it needs no summary. */
export function explanation(site: SiteRow, isUnfolded: boolean, choose: Choose): HTMLElement[] {
  const workers = Object.entries(site.workers).map(([task, count]) => `${task}: ${count}`);
  const reasons = isUnfolded && site.history.length && !site.findings.length ? [] : site.reasons;
  return [
    ...(site.note ? [h("div", "cause", h("b", "", site.note.replace("->", "→")))] : []),
    ...(site.compiles ? [h("div", "cause", site.compiles)] : []),
    ...(workers.length ? [h("div", "cause faint", workers.join(", "))] : []),
    ...reasons.map(([count, text]) =>
      h("div", "cause", h("span", "", h("b", "", `${count} × `), prose(text))),
    ),
    ...site.findings.map((each) => card(each, choose)),
  ];
}
