// Amounts in words, and their places on the scale of colours.

import type { Measure } from "../protocol/graph.ts";
import type { Colouring } from "../protocol/schema.ts";
import type { Sum } from "./colouring.ts";
import { NOT_FINITE, sumOf } from "./colouring.ts";
import type { Box } from "./tree.ts";

export const COLOURING_NAMES: Record<Colouring, string> = {
  kind: "Kind",
  parameters: "Parameters",
  flops: "FLOPs",
  memory: "Memory",
  time: "Time",
  gradient: "Gradient size",
};

// Each is 1,000 times the one before it.
const UNITS: Partial<Record<Colouring, [first: number, names: string[]]>> = {
  parameters: [1, ["", " k", " M", " B", " T"]],
  flops: [1, [" FLOPs", " kFLOPs", " MFLOPs", " GFLOPs", " TFLOPs", " PFLOPs"]],
  memory: [1, [" B", " kB", " MB", " GB", " TB"]],
  time: [1e-9, [" ns", " µs", " ms", " s"]],
};
// The scale of shares runs from 0.1% to 100%.
const DECADES = 3;

function numberText(colouring: Colouring, amount: number): string {
  if (!amount) return "0";
  const units = UNITS[colouring];
  if (!units) {
    const isPlain = amount >= 0.01 && amount < 1000;
    return isPlain ? String(Number(amount.toPrecision(2))) : amount.toExponential(1);
  }
  const [first, names] = units;
  let [size, index] = [amount / first, 0];
  for (; size >= 999.5 && index < names.length - 1; index++) size /= 1000;
  return `${size.toFixed(index && size < 9.95 ? 1 : 0)}${names[index]}`;
}

export function amountText({ colouring }: Measure, { known, unknown }: Sum): string {
  if (known === NOT_FINITE) return "NaN or Inf";
  if (!unknown) return numberText(colouring, known);
  return known ? `≥ ${numberText(colouring, known)}` : "unknown";
}

/** Where some ops are unknown, it is the share of what is known. */
export function shareText({ colouring, total }: Measure, { known }: Sum): string {
  if (colouring === "gradient" || !known) return "";
  const percent = (100 * known) / total;
  if (percent < 0.1) return "<0.1%";
  return `${percent.toFixed(percent < 9.95 || (percent > 99.5 && percent < 99.95) ? 1 : 0)}%`;
}

export function readingOf(box: Box): string {
  const { measure } = box.tree.graph;
  const sum = sumOf(box);
  if (!measure || !sum) return "";
  const fate = measure.fates.get(box.id);
  if (fate && !sum.known) return fate;
  const share = shareText(measure, sum);
  return amountText(measure, sum) + (share && ` (${share})`);
}

/** From 0 to 1, on a log scale. */
export function heatOf({ colouring, total, least, most }: Measure, amount: number): number {
  if (amount === NOT_FINITE) return 1;
  if (colouring !== "gradient") return Math.max(0, 1 + Math.log10(amount / total) / DECADES);
  return most > least ? Math.log(amount / least) / Math.log(most / least) : 1;
}

/** Evenly spaced along the scale. */
export function ticksOf({ colouring, least, most }: Measure): string[] {
  if (colouring !== "gradient") return ["0.1%", "1%", "10%", "100%"];
  const ticks = most > least ? [least, Math.sqrt(least) * Math.sqrt(most), most] : [most];
  return most ? ticks.map((each) => numberText(colouring, each)) : [];
}

export function headline(measure: Measure): string {
  const name = COLOURING_NAMES[measure.colouring];
  if (measure.colouring === "gradient") return name;
  const whole = amountText(measure, { known: measure.total, unknown: measure.unknown });
  if (measure.colouring === "parameters" && !measure.unknown)
    return `${name}: ${String(measure.total).replace(/\B(?=(\d{3})+$)/g, ",")}`;
  return `${measure.colouring === "time" ? "Op time" : name}: ${whole.replace(/ ?FLOPs/, "")}`;
}
