// Only one page of rows is ever in the document, so its size does not grow with the run's.
const PAGE_SIZE = 50;
const list = { items: [], matches: [], start: 0 };

function showList(step, items) {
  const choices = (names) => [new Option("All", ""), ...names.map((name) => new Option(name, name))];
  fill("outcome", choices(step.outcomes.map(([, label]) => label)));
  fill("tool", choices(step.tools.map(({ cells }) => cells[0])));
  list.items = items;
  findMatches();
}

function filterListBy(filter, value) {
  for (const id of ["search", "outcome", "tool"]) byId(id).value = id === filter ? value : "";
  findMatches();
  byId(filter).focus({ preventScroll: true });
  byId("list").scrollIntoView();
}

function findMatches() {
  const [search, outcome, tool, order] = ["search", "outcome", "tool", "order"].map((id) => byId(id).value);
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const holds = (item, word) =>
    word === `#${item.position}` || (item.searchable ??= searchableText(item)).includes(word);
  list.matches = list.items.filter((item) =>
    (!outcome || item.ending === outcome)
    && (!tool || callsOf(item).some((call) => call.tool === tool))
    && words.every((word) => holds(item, word)));
  if (order) list.matches.sort((a, b) => (b[order] ?? -1) - (a[order] ?? -1));
  showPage(0);
}

function showPage(start) {
  const total = list.matches.length;
  const end = Math.min(start + PAGE_SIZE, total);
  list.start = start;
  fill("items", list.matches.slice(start, end).map(itemRow));
  byId("shown").textContent =
    total ? `${grouped(start + 1)}–${grouped(end)} of ${grouped(total)}` : "No item matches.";
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  byId("previous").ariaDisabled = start === 0;
  byId("next").ariaDisabled = end === total;
}

function listenToListControls() {
  document.querySelector(".controls").addEventListener("input", findMatches);
  for (const [id, move] of [["previous", -PAGE_SIZE], ["next", PAGE_SIZE]]) {
    byId(id).onclick = () => byId(id).ariaDisabled === "true" || showPage(list.start + move);
  }
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.ctrlKey && !event.metaKey && event.target !== byId("search")) {
      event.preventDefault();
      byId("search").focus();
    }
  });
}
