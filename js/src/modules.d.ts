// Modules that build.mjs supplies.

declare module "*.css" {
  const text: string;
  export default text;
}

declare module "graphlens:worker" {
  const source: string;
  export default source;
}
