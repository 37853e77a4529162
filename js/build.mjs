// Builds the viewer into graphlens/view/static, with the licences of all that it bundles.

import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const here = fileURLToPath(new URL(".", import.meta.url));
const target = join(here, "../graphlens/view/static");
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

const worker = await bundle("src/layout/worker.ts", {
  format: "iife",
  globalName: "dotWorker",
  charset: "utf8",
  define: { "import.meta.url": '""' },
});

const supplied = {
  name: "supplied",
  setup(plugin) {
    // Plotly's core asks for the map styles even when it has no maps.
    plugin.onResolve({ filter: /^graphlens:worker$|maplibre-gl\.css$/ }, ({ path }) => ({
      path,
      namespace: "supplied",
    }));
    plugin.onLoad({ filter: /./, namespace: "supplied" }, ({ path }) => ({
      contents: path.endsWith(".css") ? "" : worker,
      loader: "text",
    }));
  },
};

const files = {
  "widget.js": await bundle("src/widget.ts"),
  "standalone.js": await bundle("src/standalone.ts"),
  "still.js": await bundle("src/still/headless.ts", {
    format: "iife",
    globalName: "still",
    charset: "utf8",
    define: { "import.meta.url": '""' },
  }),
  "viewer.js": await bundle("src/viewer.ts", {
    plugins: [supplied],
    loader: { ".css": "text" },
    charset: "utf8",
    // A page with require.js must not be offered Plotly's dependencies as AMD modules.
    define: { global: "globalThis", "define.amd": "false", "process.env.NODE_DEBUG": "false" },
  }),
};
// Python sends it as it is, and would take 0.1 s to compress it.
files["viewer.js.gz"] = gzipSync(files["viewer.js"], { level: 9 });
delete files["viewer.js"];
const notices = [await readFile(join(here, "GRAPHVIZ_NOTICE.txt"), "utf8")];
notices.push(...(await Promise.all([...packages].sort().map(licenceOf))));
files["LICENSES.txt"] = notices.join(`\n\n${"-".repeat(80)}\n\n`);

await mkdir(target, { recursive: true });
for (const [name, text] of Object.entries(files)) await writeFile(join(target, name), text);
