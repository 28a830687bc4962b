const AXIS_LABELS = 4;

function showOverview(step, toolColumns) {
  byId("title").textContent = step.title;
  byId("model").textContent = step.model;
  fill("totals", Object.entries(step.totals).map(([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, value))));
  fill("notes", step.notes.map((note) => element("li", {}, note)));
  fill("outcomes", [outcomeTable(step.outcomes)]);
  fill("tools", [toolTable(step.tools, toolColumns)]);
  fill("cost", histogram(step.cost, "Unknown: no finished item has a price."));
  fill("time", histogram(step.time, "No item has finished."));
}

function outcomeTable(outcomes) {
  if (!outcomes.length) return quiet("No items yet.");
  const total = outcomes.reduce((sum, [, , count]) => sum + count, 0);
  return barTable(["Outcome", "Items", "Share"], "outcome", outcomes.map(([state, label, count]) => ({
    cells: [label, grouped(count), `${(100 * count / total).toFixed(1)}%`],
    bar: bar(state, count / total),
  })));
}

function toolTable(tools, columns) {
  if (!tools.length) return quiet("No tool was called.");
  return barTable(columns, "tool",
    tools.map(({ cells, calls }) => ({ cells, bar: bar("", calls / tools[0].calls) })));
}

// Each row's name is a button that sets the list's filter of that name.
function barTable(columns, filter, rows) {
  const body = element("tbody");
  for (const { cells: [name, ...figures], bar } of rows) {
    const onclick = () => filterListBy(filter, name);
    const button = element("button", { type: "button", title: "List these items", onclick }, name);
    body.append(element("tr", {},
      element("th", { scope: "row" }, button, span("track", bar)),
      ...figures.map((figure) => element("td", {}, figure))));
  }
  const head = element("tr", {}, ...columns.map((name) => element("th", { scope: "col" }, name)));
  return element("table", {}, element("thead", {}, head), body);
}

function histogram({ range, bars }, whenEmpty) {
  if (!bars.length) return [quiet(whenEmpty)];
  const tallest = Math.max(...bars.map(({ count }) => count));
  const labelEvery = Math.ceil(bars.length / AXIS_LABELS);
  const described = ({ range, count }) => `${range}: ${grouped(count)}`;
  const columns = bars.map((each, index) => element("div", { title: described(each) },
    bar("", each.count / tallest),
    index % labelEvery === 0 && index < Math.max(1, bars.length - 2) && span("tick", each.from)));
  const ariaLabel = `Items in each range. ${bars.filter(({ count }) => count).map(described).join("; ")}`;
  const scale = span("scale", `${grouped(tallest)} ${tallest === 1 ? "item" : "items"}`);
  return [quiet(range), element("div", { className: "histogram", role: "img", ariaLabel }, scale, ...columns)];
}
