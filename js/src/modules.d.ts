// Declares the modules that build.mjs supplies.

declare module "*.css" {
  const text: string;
  export default text;
}

declare module "graphlens:graphviz" {
  export function supplyWasm(wasm: Uint8Array): void;
}
