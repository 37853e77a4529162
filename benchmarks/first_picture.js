// Runs before a tool's own scripts, and logs the moment of its first drawn graph, or its failure.
// Every tool is stopped when it has handed its picture to the browser, before the browser paints.
(tool) => {
  let isDone = false;
  const report = (outcome) => {
    if (!isDone) console.debug(`first picture ${JSON.stringify({ at: Date.now(), ...outcome })}`);
    isDone = true;
  };
  const find = (selector) => document.querySelector(selector);
  const watch = (options, check) => {
    const observer = new MutationObserver(() => (isDone ? observer.disconnect() : check()));
    observer.observe(document, { subtree: true, ...options });
  };

  if (tool.startsWith("Graphlens")) {
    watch({ attributeFilter: ["data-state"] }, () => {
      if (find("[data-state=error]")) report({ error: find(".graphlens-status").textContent });
      else if (find("[data-state=ready] .textpoint")) report({});
    });
  } else if (tool === "Netron") {
    // It takes its spinner away as soon as the nodes are in place.
    watch({ attributeFilter: ["class"] }, () => {
      const classes = document.body?.classList;
      if (classes?.contains("alert")) report({ error: find("#message-text").textContent });
      else if (classes?.contains("default") && find("#origin .node")) report({});
    });
  } else {
    // Its boxes are instanced meshes, so the first such draw call is its first picture. With no
    // GPU, WebGL is slow through no fault of its own, so time inside WebGL calls is taken off.
    let excused = 0;
    const wrap = (owner, name) => {
      const call = Object.getOwnPropertyDescriptor(owner, name).value;
      if (typeof call !== "function" || name === "constructor") return;
      const isDraw = /^draw.*Instanced$/.test(name);
      owner[name] = function (...given) {
        if (isDraw) report({ excused });
        const started = performance.now();
        const result = call.apply(this, given);
        excused += performance.now() - started;
        return result;
      };
    };
    wrap(HTMLCanvasElement.prototype, "getContext");
    const context = WebGL2RenderingContext.prototype;
    for (const name of Object.getOwnPropertyNames(context)) wrap(context, name);
    setInterval(() => {
      const icons = [...document.querySelectorAll("model-source-input mat-icon")];
      if (icons.some((icon) => icon.textContent.trim() === "error"))
        report({ error: "its adapter could not convert the file" });
    }, 250);
  }
};
