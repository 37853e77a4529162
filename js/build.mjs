// Builds the viewer into graphlens/viewer/static, with the licences of all that it bundles.

import { mkdir, readdir, readFile, realpath, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const here = fileURLToPath(new URL(".", import.meta.url));
const target = join(here, "../graphlens/viewer/static");
const packages = new Set();

async function bundle(entry, options = {}) {
  const { outputFiles, metafile } = await build({
    absWorkingDir: here,
    entryPoints: [entry],
    bundle: true,
    minify: true,
    write: false,
    metafile: true,
    format: "esm",
    target: "es2022",
    legalComments: "none",
    ...options,
  });
  for (const input of Object.keys(metafile.inputs)) {
    const folder = input.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/);
    if (folder) packages.add(folder[0].replace(/^\(disabled\):/, ""));
  }
  return outputFiles[0].text;
}

async function licenceOf(folder) {
  const path = join(here, folder);
  const { name, version, license } = JSON.parse(await readFile(join(path, "package.json"), "utf8"));
  const file = (await readdir(path)).find((each) => /^licen[sc]e/i.test(each));
  const text = file ? await readFile(join(path, file), "utf8") : "";
  return `${name} ${version} (${license})\n\n${text.trim()}`;
}

// By its real path: under a link it would be bundled twice, and one copy would get no WebAssembly.
const graphviz = await realpath(join(here, "node_modules/@hpcc-js/wasm-graphviz/dist/index.js"));

async function graphvizWasm() {
  const { instantiate } = WebAssembly;
  let wasm;
  WebAssembly.instantiate = (bytes, imports) => {
    wasm = Buffer.from(bytes);
    return instantiate(bytes, imports);
  };
  await (await import("@hpcc-js/wasm-graphviz")).Graphviz.load();
  WebAssembly.instantiate = instantiate;
  return wasm;
}

// The package decodes its WebAssembly in JavaScript, which is ten times slower than a page's gunzip.
const withoutWasm = {
  name: "without-wasm",
  setup(plugin) {
    plugin.onResolve({ filter: /^graphlens:graphviz$/ }, () => ({ path: graphviz }));
    plugin.onLoad({ filter: /wasm-graphviz.dist.index\.js$/ }, async ({ path }) => {
      const decoding = /\?\?=\w+\(\w+\(\w+\)\)(?=,\w+\(\{wasmBinary:)/;
      const source = await readFile(path, "utf8");
      if (!decoding.test(source)) throw new Error("Graphviz now loads its WebAssembly otherwise.");
      const supply = "var suppliedWasm; export function supplyWasm(w) { suppliedWasm = w; }";
      return { contents: `${source.replace(decoding, "??=suppliedWasm")}\n${supply}` };
    });
  },
};

const UNUSED_COMPONENTS =
  /^\.\/components\/(annotations3d|errorbars|grid|images|range\w+|sliders|updatemenus)$/;

// Plotly's core asks for the map styles even when it has no maps, and for every component.
const withoutUnused = {
  name: "without-unused",
  setup(plugin) {
    const empty = ({ path }) => ({ path, namespace: "empty" });
    plugin.onResolve({ filter: /maplibre-gl\.css$/ }, empty);
    plugin.onResolve({ filter: UNUSED_COMPONENTS }, empty);
    const contents = 'module.exports = { moduleType: "component", name: "unused" }';
    plugin.onLoad({ filter: /./, namespace: "empty" }, () => ({ contents }));
  },
};

/** As src/protocol/unpack.ts reads it. Python sends it as it is. */
function packed(...parts) {
  const sized = parts.flatMap((part) => {
    const size = Buffer.alloc(4);
    size.writeUInt32BE(Buffer.byteLength(part));
    return [size, Buffer.from(part)];
  });
  return gzipSync(Buffer.concat(sized), { level: 9 });
}

// Chromium then compiles the whole script in another thread, not each function at its first call.
const compiledAhead = { banner: { js: "//# allFunctionsCalledOnLoad" } };
const script = { format: "iife", charset: "utf8", define: { "import.meta.url": '""' } };
const worker = await bundle("src/layout/worker.ts", {
  ...script,
  globalName: "dotWorker",
  plugins: [withoutWasm],
});
const viewer = await bundle("src/viewer.ts", { ...compiledAhead, loader: { ".css": "text" } });
const plotly = await bundle("src/plotly.ts", {
  ...compiledAhead,
  plugins: [withoutUnused],
  // A page with require.js must not be offered Plotly's dependencies as AMD modules.
  define: { global: "globalThis", "define.amd": "false", "process.env.NODE_DEBUG": "false" },
});
const files = {
  "widget.js": await bundle("src/widget.ts"),
  "standalone.js": await bundle("src/standalone.ts"),
  "svg-export.js": await bundle("src/svg-export/headless.ts", {
    ...script,
    globalName: "svgExport",
  }),
  "viewer.gz": packed(await graphvizWasm(), worker, viewer, plotly),
};
const notices = [await readFile(join(here, "GRAPHVIZ_NOTICE.txt"), "utf8")];
notices.push(...(await Promise.all([...packages].sort().map(licenceOf))));
files["LICENSES.txt"] = notices.join(`\n\n${"-".repeat(80)}\n\n`);

await mkdir(target, { recursive: true });
for (const [name, text] of Object.entries(files)) await writeFile(join(target, name), text);
