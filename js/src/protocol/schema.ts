// `make format` writes this from protocol.py and offerings.py in graphlens/view.
import type { Data, Layout } from "plotly.js";

export const VERSION = 4;
export const PATH_SEPARATOR = " > ";

export type Figure = { data: Data[]; layout: Partial<Layout> };
export type EdgeKind = "data" | "control" | "back" | "saved";
export type Mode = "folded" | "full";
export type Part = "start" | "bodies" | "full";
export type SourceLine = { place: string; text: string };
export type OpKind = { type?: string; attributes?: Array<[string, string]>; source?: number; librarySource?: number; level?: number; dead?: boolean; hint?: string; change?: string };
export type ValueType = { text: string; dtype: string; isArray: boolean };
export type Tables = { ops: Array<OpKind>; types: Array<ValueType>; looks: Array<Look>; styles: Array<[EdgeKind, string, number]>; sources: Array<SourceLine> };
export type LoopInput = { name: string; path: string; role: string; type: string; start: string; internal: boolean };
export type LevelSummary = { slots: Array<LoopInput>; caption: string; loops: number };
export type LayerFacts = { name: string; className: string; config: Array<[string, string]>; weights: Array<[string, string]>; sublayers: Array<number>; parameters: number };
export type Start = { ops: Array<OpKind>; types: Array<ValueType>; looks: Array<Look>; styles: Array<[EdgeKind, string, number]>; sources: Array<SourceLine>; version: number; compared: [string, string, string] | null; roots: Record<Mode, number>; levels: Array<LevelSummary>; layers: Array<LayerFacts>; isWhole: boolean };
export type PackedRow = [string, number, string, Array<[number, number]>, Array<number>, Array<string | number>];
export type Line = [number, "rows", Array<PackedRow>] | [number, Mode, Array<string | number>, Array<number>];
export type Colouring = "kind" | "parameters" | "flops" | "memory" | "time" | "gradient";
export type Sight = { x: number; y: number; width: number; height: number; scale: number };
export type Place = { key: string; mode: Mode; root: string; open: Array<string>; steps: Record<string, number>; selected: string; camera: Sight };
export type ViewState = { place?: Place; colouring?: Colouring; theme?: "light" | "dark"; isThemeChosen?: boolean };
export type Chosen = { key: string; path: string };
export type Shown = { key: string; path: string; view?: ViewState };
export type ChartStep = { start: number; label: string; text: string };
export type Charts = { summary?: string; steps?: Array<ChartStep>; figure?: Figure; profile?: Figure; slices?: number; slice?: number; start?: number };
export type FirstNonFinite = { title: string; path: string; name: string; port: number; row: number; when: string; source: SourceLine | null };
export type Answer = { summary?: string; steps?: Array<ChartStep>; figure?: Figure; profile?: Figure; slices?: number; slice?: number; start?: number; counts?: Record<string, string>; notes?: Array<string>; found?: Array<FirstNonFinite> };
export type OfferRow = { key: string; name: string; signature: string; note: string; group: string };
export type TraceRow = { number: number; signature: string; seconds: number; cause: string; differences: Array<string>; error: string | null; key: string | null; comparison: string | null };
export type Change = { name: string; lines: Array<[string, string]>; copy: string; is_cell: boolean };
export type FindingCard = { kind: string; place: string; message: string; fix: Array<["prose" | "code" | "forecast", string]>; changes: Array<Change>; related: Array<[string, string]>; op: [string, string] | null };
export type SiteRow = { function: string; place: string; text: string; traces: number; earlier: number | null; failed: number; seconds: number; compiles: string; helper: boolean; through: string; workers: Record<string, number>; reasons: Array<[number, string]>; findings: Array<FindingCard>; history: Array<TraceRow> };
export type FileContents = { name: string; description: string; listings: Array<[string, Array<[string, string]>]> };
export type Offerings = { file: FileContents | null; first: OfferRow | null; offers: Array<OfferRow>; sites: Array<SiteRow>; findings: Array<FindingCard>; message: string };
export type Look = { kind: "op" | "input" | "output" | "scope" | "section" | "loop" | "choice" | "call" | "function"; title?: string; label?: string; detail?: string; notes?: Array<string>; category?: string; ports?: Array<number>; small?: boolean; assigned?: boolean; hue?: number; change?: "" | "added" | "removed" | "changed" | "inside"; through?: Array<number>; steps?: number; role?: "" | "block" | "stage" | "group" | "repeat" | "statement" | "model" | "loss" | "gradients" | "optimizer" | "metrics"; copies?: number; layer?: number; shows_shape?: boolean; partner?: string };
