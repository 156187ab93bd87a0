// Starts the viewer and the charts of a segmentation's report.
const { volume, overlays, cursor, charts } = dataIn(byId("study"));
document.querySelectorAll(".charts figure").forEach((holder, index) => {
  const { x, series } = charts[index];
  holder.append(chart({ series: series.map((each) => ({ x, ...each })), ...charts[index].labels }));
});
const view = new StudyView(byId("study"), await Volume.of(volume), cursor);
await view.showResult(overlays);
bindKeys(view.keys);
await view.ready;
byId("study").ariaBusy = "false";
