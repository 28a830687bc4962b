const PREVIEW_LENGTH = 200;

const callsOf = (item) => (item.turns ?? []).flatMap((turn) => turn.calls ?? []);

function searchableText(item) {
  return [
    item.ending, item.prompt, item.bound, item.answer, item.error,
    ...(item.turns ?? []).flatMap((turn) => [turn.reasoning, turn.text]),
    ...callsOf(item).flatMap((call) => [call.tool, call.arguments, call.status, call.result]),
  ].join("\n").toLowerCase();
}

function itemRow(item) {
  const preview = (text = "") => text.slice(0, PREVIEW_LENGTH);
  const row = element("details", {}, element("summary", {},
    span("position", `#${item.position}`),
    span(`state ${item.state}`, item.state),
    span("preview prompt", preview(item.prompt)),
    span("preview quiet", preview(item.error ?? item.answer)),
    span("figure", item.cost),
    span("figure", item.time)));
  row.addEventListener("toggle", () => row.append(transcript(item)), { once: true });
  return row;
}

function transcript(item) {
  const parts = element("dl", { className: "transcript" });
  const add = (name, ...content) =>
    parts.append(element("dt", {}, name), element("dd", {}, ...content));
  const addText = (name, text) => text && add(name, verbatim(text));
  addText("Prompt", item.prompt);
  addText("Bound values", item.bound);
  for (const turn of item.turns ?? []) {
    addText("Reasoning", turn.reasoning);
    addText("Model", turn.text);
    for (const call of turn.calls ?? []) {
      const status = [call.status, call.reviewId && `review ID ${call.reviewId}`, call.time];
      add("Call", element("b", {}, call.tool), " ",
        span(call.status === "error" ? "fault" : "quiet", status.filter(Boolean).join(" · ")),
        verbatim(call.arguments));
      addText("Result", call.result);
    }
  }
  addText(item.state === "answered" ? "Answer" : "Text so far", item.answer);
  addText(item.state === "waiting" ? "Waiting" : "Error", item.error);
  add("Outcome", [item.ending, item.usage, item.cost && `cost ${item.cost}`, item.time]
    .filter(Boolean).join(" · "));
  return parts;
}

const verbatim = (text) => element("pre", { dir: "auto" }, text);
