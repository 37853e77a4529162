// Draws the picture that a live notebook keeps, so that the kernel need not.

import type { Parts } from "../app/parts.ts";
import { dotEngine, recentLayout } from "../layout/engine.ts";
import { canvasMeasure, FONT } from "../layout/text.ts";
import type { Host } from "../protocol/host.ts";
import type { Shown } from "../protocol/schema.ts";
import { drawStill, partsOf } from "./draw.ts";

let queue: Promise<unknown> = Promise.resolve();
// A pan asks for the same graph again, which may be slow to unpack.
let latest: { host: Host; key: string; parts: Parts } | undefined;

async function draw(host: Host, shown: Shown): Promise<string> {
  const { key } = shown;
  if (latest?.host !== host || latest.key !== key) {
    latest = { host, key, parts: await partsOf((part) => host.graph(key, part)) };
  }
  const { parts } = latest;
  const lifetime = new AbortController();
  const engine = dotEngine(lifetime.signal);
  const runDot = async (source: string) => recentLayout(source) ?? engine.run(source);
  const font = { family: FONT, measure: canvasMeasure() };
  const order = { shown, metrics: host.catalog().metrics, isForNotebook: true };
  return drawStill(order, parts, runDot, font).finally(() => lifetime.abort());
}

// One that waits for a dead kernel must not hold up the others for good.
const LONGEST_TURN_MS = 5000;

/** One at a time, so that a notebook of many explorers does not start as many workers. */
export function stillOf(host: Host, shown: Shown): Promise<string> {
  const before = queue;
  const drawn = before.then(() => draw(host, shown));
  const overdue = before.then(() => new Promise((done) => setTimeout(done, LONGEST_TURN_MS)));
  queue = Promise.race([drawn.catch(() => {}), overdue]);
  return drawn;
}
