const report = JSON.parse(byId("report").textContent);

function showStep(index) {
  const step = report.steps[index];
  step.items ??= [...document.querySelectorAll(`script[data-step="${index}"]`)]
    .flatMap((block) => JSON.parse(block.textContent));
  showOverview(step, report.toolColumns);
  showList(step, step.items);
}

document.title = byId("journal").textContent = `${document.title} · ${report.journal}`;
if (report.steps.length) {
  fill("step", report.steps.map((step, index) => new Option(step.title, index)));
  byId("step").onchange = (event) => showStep(event.target.value);
  byId("step-choice").hidden = report.steps.length === 1;
  listenToListControls();
  showStep(0);
  document.querySelector("main").hidden = false;
} else {
  byId("title").textContent = report.noSteps;
}
