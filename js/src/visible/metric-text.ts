// Formats a metric's values, and places them on the colour scale.

import type { Colouring } from "../protocol/graph.ts";
import type { MetricInfo } from "../protocol/schema.ts";
import type { Sum } from "./metric-sums.ts";
import { NOT_FINITE, sumOf } from "./metric-sums.ts";
import type { Box } from "./tree.ts";

// The scale of shares runs from 0.1% to 100%.
const DECADES = 3;

/** Writes `size` in the largest unit that fits. Each unit is 1,000 times the one before it. */
function scaled(size: number, units: string[], isCount: boolean): string {
  let index = 0;
  for (; size >= 999.5 && index < units.length - 1; index++) size /= 1000;
  const hasDecimal = size < 9.95 && (index > 0 || !isCount);
  return `${size.toFixed(Number(hasDecimal))} ${units[index]}`.trim();
}

/** Formats a time, in the same way as `duration` in graphlens/formatting.py. */
export function duration(seconds: number): string {
  return seconds ? scaled(seconds * 1e6, ["µs", "ms", "s"], false) : "0 ms";
}

function numberText({ unit }: MetricInfo, amount: number): string {
  if (!amount) return "0";
  if (unit === "s") return duration(amount);
  if (!unit) {
    const isPlain = amount >= 0.01 && amount < 1000;
    return isPlain ? String(Number(amount.toPrecision(2))) : amount.toExponential(1);
  }
  const units =
    unit === "count"
      ? ["", "k", "M", "B", "T"]
      : ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit);
  return scaled(amount, units, Number.isInteger(amount));
}

export function amountText({ metric }: Colouring, { known, unknown }: Sum): string {
  if (known === NOT_FINITE) return "NaN or Inf";
  if (!unknown) return numberText(metric, known);
  return known ? `≥ ${numberText(metric, known)}` : "unknown";
}

/** Formats a share of the total. If some ops are unknown, it is the share of what is known. */
export function shareText({ metric, total }: Colouring, { known }: Sum): string {
  if (metric.combine === "max" || known <= 0) return "";
  const percent = (100 * known) / total;
  if (percent < 0.1) return "<0.1%";
  return `${percent.toFixed(percent < 9.95 || (percent > 99.5 && percent < 99.95) ? 1 : 0)}%`;
}

export function readingOf(box: Box): string {
  const { colouring } = box.tree.graph;
  const sum = sumOf(box);
  if (!colouring || !sum) return "";
  const fate = colouring.fates.get(box.id);
  if (fate && !sum.known) return fate;
  const share = shareText(colouring, sum);
  return amountText(colouring, sum) + (share && ` (${share})`);
}

/** Returns a position on the colour scale, which is logarithmic and runs from 0 to 1. */
export function heatOf({ metric, total, least, most }: Colouring, amount: number): number {
  if (amount === NOT_FINITE) return 1;
  if (metric.combine === "sum") return Math.max(0, 1 + Math.log10(amount / total) / DECADES);
  return most > amount && most > least ? Math.log(amount / least) / Math.log(most / least) : 1;
}

/** Returns the legend's labels, which are evenly spaced along the scale. */
export function ticksOf({ metric, least, most }: Colouring): string[] {
  if (metric.combine === "sum") return ["0.1%", "1%", "10%", "100%"];
  const ticks = most > least ? [least, Math.sqrt(least) * Math.sqrt(most), most] : [most];
  return most ? ticks.map((each) => numberText(metric, each)) : [];
}

/** Returns the legend's title, with the total if the metric has one. */
export function headline(colouring: Colouring): string {
  const { metric, total, unknown } = colouring;
  if (metric.combine === "max") return metric.title;
  const isExact = metric.unit === "count" && !unknown && Number.isInteger(total);
  const text = isExact
    ? String(total).replace(/\B(?=(\d{3})+$)/g, ",")
    : amountText(colouring, { known: total, unknown });
  // A unit that repeats the title is left out.
  return `${metric.totalTitle}: ${text.replace(metric.title, "").trim()}`;
}
