// Fetches the rest of a large graph when it is first needed.

import type { Graph } from "../protocol/graph.ts";
import { addPart } from "../protocol/packed.ts";
import type { Part } from "../protocol/schema.ts";

export class Parts {
  readonly #asked = new Map<Part, Promise<void>>();
  #costs: string | undefined;

  constructor(
    readonly graph: Graph,
    readonly fetch: (part: Part) => Promise<string>,
    /** Shows a waiting message, and lets the user cancel. */
    readonly wait: (arrival: Promise<void>) => Promise<void>,
  ) {}

  has(part: Part): boolean {
    return !this.graph.missing.includes(part);
  }

  async need(part: Part): Promise<void> {
    if (!this.has(part)) await this.wait(this.loadOnce(part));
  }

  /** Returns the metrics that need no run, as JSON text. */
  async costs(): Promise<string> {
    if (this.#costs === undefined) {
      await this.wait(
        this.fetch("costs").then((text) => {
          this.#costs = text;
        }),
      );
    }
    return this.#costs as string;
  }

  /** Loads a part once. It is still added if it arrives after the user has cancelled. */
  loadOnce(part: Part): Promise<void> {
    let arrival = this.#asked.get(part);
    if (!arrival) {
      arrival = this.#take(part);
      arrival.catch(() => this.#asked.delete(part));
      this.#asked.set(part, arrival);
    }
    return arrival;
  }

  async #take(part: Part): Promise<void> {
    if (part === "full" && !this.has("bodies")) await this.loadOnce("bodies");
    await addPart(this.graph, await this.fetch(part));
    this.graph.missing = this.graph.missing.filter((each) => each !== part);
  }
}
