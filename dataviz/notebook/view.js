// The widget that shows a page. page.js comes before this file.

// plotly.js is 5 MB, so the first view of a browser tab asks its kernel for it and the others share it.
function loadPlotly(model) {
  const shared = (globalThis.datavizPlotly ??= {});
  shared.ready ??= new Promise((resolve) => (shared.resolve = resolve));
  if (!shared.loaded) model.send({ ask: "plotly" });
  return shared.ready;
}

function receivePlotly(bytes) {
  const shared = globalThis.datavizPlotly;
  if (shared.loaded) return;
  const module = { exports: {} };
  const theirs = globalThis.Plotly; // the bundle sets this, and the user's own plots may rely on theirs
  new Function("module", "define", new TextDecoder().decode(bytes))(module);
  if (theirs) globalThis.Plotly = theirs;
  shared.loaded = true;
  shared.resolve(module.exports);
}

function download(bytes, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes], { type: "text/html" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function render({ model, el }) {
  el.classList.add("dv");
  el.innerHTML = `
    <div class="dv-bar"><span class="dv-status" role="status"></span><button>Export report</button></div>
    <pre class="dv-failure" role="alert"></pre>
    <div class="dv-page"></div>`;
  const [status, button, failure, page] = [".dv-status", "button", ".dv-failure", ".dv-page"].map((selector) =>
    el.querySelector(selector),
  );
  const view = Math.random(); // one widget may be shown twice, and only the view that asked should download
  const plotly = loadPlotly(model);
  const plots = () => page.querySelectorAll(".js-plotly-plot");
  let Plotly = null;

  function showPage() {
    const { html, figures } = model.get("page");
    plots().forEach((plot) => Plotly.purge(plot));
    page.innerHTML = html ?? "";
    if (Plotly && html) drawFigures(Plotly, el, figures);
  }

  function showState() {
    status.textContent = model.get("status");
    failure.textContent = model.get("failure");
    page.classList.toggle("dv-stale", model.get("stale"));
    button.disabled = model.get("stale") || !model.get("page").html;
  }

  model.on("change:page", showPage);
  for (const name of ["page", "status", "failure", "stale"]) model.on(`change:${name}`, showState);
  model.on("msg:custom", (message, [bytes]) => {
    if (message.answer === "plotly") receivePlotly(bytes);
    if (message.answer === "report" && message.view === view) download(bytes, message.name);
  });
  button.addEventListener("click", () => model.send({ ask: "report", view }));

  const resizes = new ResizeObserver(() => page.offsetWidth && plots().forEach((plot) => Plotly.Plots.resize(plot)));
  resizes.observe(page);
  const themes = new MutationObserver(() => setTimeout(showPage, 500)); // once the new colours have loaded
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });

  showPage();
  showState();
  plotly.then((loaded) => {
    Plotly = loaded;
    showPage();
  });
  return () => {
    resizes.disconnect();
    themes.disconnect();
    plots().forEach((plot) => Plotly.purge(plot));
  };
}

export default { render };
