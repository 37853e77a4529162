// Draws the SVG that is saved in a live notebook, so that the kernel need not.

import type { Parts } from "../app/parts.ts";
import { dotEngine, recentLayout } from "../layout/engine.ts";
import { canvasMeasure, FONT } from "../layout/text.ts";
import type { Host } from "../protocol/host.ts";
import type { Shown } from "../protocol/schema.ts";
import { drawSvg, partsOf } from "./draw.ts";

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
  return drawSvg(order, parts, runDot, font).finally(() => lifetime.abort());
}

// A drawing that waits for a dead kernel must not block the others forever.
const LONGEST_TURN_MS = 5000;

/** Draws one SVG at a time, so that a notebook with many explorers starts few workers. */
export function drawSnapshot(host: Host, shown: Shown): Promise<string> {
  const before = queue;
  const drawn = before.then(() => draw(host, shown));
  const overdue = before.then(() => new Promise((done) => setTimeout(done, LONGEST_TURN_MS)));
  queue = Promise.race([drawn.catch(() => {}), overdue]);
  return drawn;
}
