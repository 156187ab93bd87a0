// The seed page: joins the viewer, the brush and the list of classes, and asks the server for the rest.
const STOPPED = "petlut seed has stopped, so nothing was changed.";
const CONFLICT = 409;
const TOOLS = ["paint", "erase", "move"];

const given = dataIn(byId("study"));
const volume = await Volume.of(given.volume);
const view = new StudyView(byId("study"), volume, given.cursor);
const painting = new Painting(volume, given.seeds);
const list = new ClassList(byId("classes"), painting, given.colours);
const seedPalette = classPalette(given.colours);
let { version, mark } = given; // of the saved seeds, and of the draft that this tab last read or wrote
let saved = given.saved ? given.seeds : null;
let segmented = null; // the request that the result on show answers
let kept = null; // the seeds that the server last got a draft of
let keeping = Promise.resolve();
let draftFault = null;
let tool = "paint";
let busy = true;

const radius = () => clamp(byId("radius").valueAsNumber || 0, 0, byId("radius").max);
const unsaved = () => painting.history.now !== saved;
const choices = () => ({
  model: byId("model").value,
  fwhm: byId("fwhm").value.split(/[\s,x]+/i).filter(Boolean),
  blood: byId("blood").selectedIndex,
  reference: byId("reference").value ? [byId("reference").value] : [],
});

function refresh() {
  const { classes, history } = painting;
  const enabled = {
    undo: history.peek(-1),
    redo: history.peek(1),
    propose: !busy,
    segment: !busy,
    save: !busy,
    results: !busy,
    add: list.freeCode > 0,
    remove: list.chosen,
    find: list.chosen,
  };
  for (const [id, on] of Object.entries(enabled)) byId(id).disabled = !on;
  for (const id of TOOLS) byId(id).ariaPressed = id === tool;
  const reference = byId("reference").value;
  const options = classes.map(({ label, name }) => new Option(name, label, false, `${label}` === reference));
  byId("reference").replaceChildren(new Option(given.reference.join(" + ") || "choose", ""), ...options);
  const { input } = byId("model").selectedOptions[0].dataset;
  for (const label of document.querySelectorAll("[data-for]")) label.hidden = label.dataset.for !== input;
  const current = segmented?.seeds === history.now && JSON.stringify(segmented.choices) === JSON.stringify(choices());
  byId("result").classList.toggle("stale", !current);
  byId("result").title = current ? "" : "The seeds or the settings have changed since. Segment again.";
  byId("state").textContent = unsaved() ? "not saved" : classes.length ? "saved" : "no seeds yet";
  byId("stage").ariaBusy = busy;
  list.show();
  view.redraw();
}

// `work` returns what to say when it is done. A refusal is said instead.
async function run(doing, work) {
  busy = true;
  say(doing);
  refresh();
  try {
    say(await work());
    byId("rescue").hidden = true;
  } catch (error) {
    say(error.message, "failed");
    byId("rescue").hidden = !(error.stopped || error.unsaved || error.status === CONFLICT);
    byId("replace").hidden = error.status !== CONFLICT;
  }
  busy = false;
  refresh();
}

// Each change goes to the server as a draft, one after the other, so that closing the tab loses nothing.
function keep() {
  keeping = keeping.then(async () => {
    const seeds = painting.history.now;
    if (seeds === kept) return;
    kept = seeds;
    const { fault, mark: written } = await post("keep", { seeds: unsaved() ? seeds : null, version, mark }, STOPPED).catch((error) => {
      byId("rescue").hidden = false;
      byId("replace").hidden = true;
      return { fault: `These seeds are only in this tab. ${error.stopped ? "petlut seed has stopped." : error.message}` };
    });
    mark = written ?? mark;
    if (fault || byId("message").textContent === draftFault) say((draftFault = fault), fault && "failed");
  });
}

async function propose() {
  const { seeds, cursor } = await post("propose", { ...choices(), classes: byId("count").valueAsNumber }, STOPPED);
  painting.replace(seeds);
  await view.showResult(null);
  view.moveTo(cursor);
  return "These seeds are proposed from the curves. Check and name each class, paint what is missing, and segment.";
}

async function segment() {
  const request = { seeds: painting.history.now, choices: choices() };
  if (!request.choices.model) {
    byId("model").focus();
    throw new Error("Choose a kinetic model first, below the classes.");
  }
  const { overlays, table } = await post("segment", { ...request.choices, seeds: request.seeds }, STOPPED);
  await view.showResult(overlays);
  segmented = request;
  byId("result").innerHTML = table;
  byId("outcomes").scrollIntoView({ block: "nearest" });
  return "Segmented. Look at the overlays (O). Where a region is wrong, paint more seeds and segment again.";
}

async function save(replace = false) {
  await keeping;
  const seeds = painting.history.now;
  const refused = (error) => Promise.reject(Object.assign(error, { message: `Not saved. ${error.message}`, unsaved: true }));
  ({ version } = await post("save", { seeds, version, mark, replace }, STOPPED).catch(refused));
  saved = kept = seeds;
  keep();
  return `Saved ${byId("output").textContent}, which petlut segment takes as --seeds.`;
}

async function saveResults() {
  await save();
  if (byId("result").matches(".stale")) await segment();
  const { earlier } = await post("results", { ...choices(), version }, STOPPED);
  const copies = earlier ? ` Earlier results are kept in ${earlier}.` : "";
  return `Saved the seeds. The labels, curves, parameters and report are in ${byId("results").dataset.folder}.${copies}`;
}

// Each press goes to the next slice that has seeds of the class.
function find() {
  const { axis } = view.planes[0];
  const voxels = painting.places(list.chosen.code).map((place) => volume.voxelAt(place)).sort((a, b) => a[axis] - b[axis]);
  const slice = (voxels.find((voxel) => voxel[axis] > view.cursor[axis]) ?? voxels[0])?.[axis];
  const there = voxels.filter((voxel) => voxel[axis] === slice);
  if (there.length) view.moveTo(there[there.length >> 1]);
  else say(`${list.chosen.name} has no seeds yet. Paint some.`);
}

function step(steps) {
  if (!busy) say("");
  painting.step(steps);
}

// A first proposal is not yet anybody's work, so it makes no draft.
async function begin() {
  let words = "Paint with the chosen class, and segment when ready. ? lists the keys.";
  if (given.draft) {
    painting.replace(given.draft);
    words = "These are the seeds that you left unsaved. Undo takes those changes back.";
  } else if (!painting.classes.length) words = await propose();
  kept = painting.history.now;
  return words;
}

const clicks = {
  ...Object.fromEntries(TOOLS.map((id) => [id, () => refresh((tool = id))])),
  undo: () => step(-1),
  redo: () => step(1),
  add: () => list.add(),
  remove: () => list.remove(),
  find,
  propose: () => run("Proposing seeds…", propose),
  segment: () => run("Segmenting…", segment),
  save: () => run("Saving…", save),
  replace: () => run("Saving…", () => save(true)),
  results: () => run("Segmenting and saving…", saveResults),
  download: () => html("a", { href: URL.createObjectURL(new Blob([painting.table()])), download: "seed-points.tsv" }).click(),
  help: () => byId("keys").toggleAttribute("hidden") || byId("keys").scrollIntoView(),
};
for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
byId("kinetics").onchange = byId("visible").onchange = byId("radius").oninput = painting.onchange = refresh;
view.topLayers = () => (byId("visible").checked ? [{ layer: painting.layer, palette: seedPalette }] : []);
view.marks = (plane) => (tool === "move" ? [] : brushOutline(view, plane, radius()));
view.curves = (regions) =>
  byId("result").matches(".stale") ? painting.classes.map(({ code }) => ({ curve: painting.curve(code), colour: given.colours[code] })) : regions;
view.grab = (plane, point) => {
  if (tool === "move") return view.follow(plane, point);
  document.activeElement.blur();
  if (!list.chosen) return say("Add a class to paint with, or let petlut propose some.");
  byId("visible").checked = true;
  return stroke(view, painting, plane, point, { code: tool === "erase" ? 0 : list.chosen.code, radius: radius() });
};
const widen = (steps) => () => refresh(byId("radius").stepUp(steps));
const digits = [..."123456789"].map((key) => [key, () => painting.classes[key - 1] && list.choose(painting.classes[key - 1].code)]);
bindKeys({ ...view.keys, ...Object.fromEntries(digits), q: widen(-1), w: widen(1) }, () => view.planes.some((plane) => plane.viewport.dragging));
addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());

await view.ready;
await run("Placing the first seeds…", begin);
painting.onchange = () => {
  refresh();
  keep();
};
