// The questions that graphlens/view/values.py answers, each by one run of the graph.

import type { Data, Layout } from "plotly.js";

export interface Figure {
  data: Data[];
  layout: Partial<Layout>;
}

export interface Step {
  /** A long loop's steps come in groups. */
  start: number;
  label: string;
  text: string;
}

export interface Ran {
  /** Words for a loop, a choice or a branch, by its box's id. */
  counts: Record<string, string>;
  notes: string[];
}

export interface Values extends Ran {
  summary: string;
  steps?: Step[];
  figure?: Figure;
  profile?: Figure;
  /** The length of the first axis, and the index on it that the heat map shows. */
  slices?: number;
  slice?: number;
  /** Where the slider should start, if not where it was. */
  start?: number;
}

export interface NonFinite {
  title: string;
  path: string;
  name: string;
  port: number;
  row: number;
  when: string;
  source: { place: string; text: string } | null;
}

export interface Answers {
  count: Ran;
  values: Values;
  "non-finite": Ran & { found: NonFinite[] };
}
