// Turns Prometheus's answers into what table panels show, with Grafana's own code.
// Reads [{panel, answers}] as JSON, where `answers` has the series of each query by its refId.
// Writes {tables, units}: each panel's frames, and the id of every unit that Grafana knows.
const fs = require("node:fs");
const Module = require("node:module");
const path = require("node:path");
const { JSDOM } = require("jsdom");

const { window } = new JSDOM("", { url: "http://localhost/" });
for (const name of ["window", "document", "localStorage", "navigator", "Element"]) {
  Object.defineProperty(globalThis, name, { value: window[name], configurable: true });
}
// The data source imports all of Grafana's user interface for links to traces, which no table needs.
const load = Module._load;
Module._load = (name, ...rest) => (name === "@grafana/runtime" ? {} : load(name, ...rest));

const grafana = require("@grafana/data");
const { firstValueFrom } = require("rxjs");
const source = path.dirname(require.resolve("@grafana/prometheus/package.json"));
const { transformV2 } = require(path.join(source, "dist/cjs/result_transformer.cjs"));

grafana.standardTransformersRegistry.setInit(() =>
  Object.values(grafana.standardTransformers)
    .filter((each, index, all) => all.findIndex((other) => other.id === each.id) === index)
    .map((each) => ({ id: each.id, name: each.name, transformation: () => Promise.resolve(each) })),
);

// Grafana's server, which is not on npm, makes one such frame of each series.
function frame(refId, { metric, value: [seconds, number] }) {
  return grafana.createDataFrame({
    refId,
    meta: { custom: { resultType: "vector" } },
    fields: [
      { name: "Time", type: "time", values: [seconds * 1000] },
      { name: "Value", type: "number", labels: metric, values: [Number(number.replace("Inf", "Infinity"))] },
    ],
  });
}

async function table({ panel, answers }) {
  // A query without series still gets an empty frame.
  const data = Object.entries(answers).flatMap(([refId, series]) =>
    series.length ? series.map((each) => frame(refId, each)) : [grafana.createDataFrame({ refId, fields: [] })],
  );
  const frames = transformV2({ data }, { targets: panel.targets }, {}).data;
  const shown = await firstValueFrom(grafana.transformDataFrame(panel.transformations, frames));
  return shown.map((each) => ({
    columns: each.fields.map((field) => grafana.getFieldDisplayName(field, each, shown)),
    rows: Array.from({ length: each.length }, (_, row) => each.fields.map((field) => field.values[row] ?? null)),
  }));
}

Promise.all(JSON.parse(fs.readFileSync(0, "utf8")).map(table)).then((tables) => {
  const units = grafana.getValueFormats().flatMap((kind) => kind.submenu.map((each) => each.value));
  process.stdout.write(JSON.stringify({ tables, units }));
});
