// The review page: turns buttons, keys and drags into calls of ReviewedBlocks.
const NUDGE = { bins: 1, withShift: 5, pauseMs: 350 };
const PAN_PIXELS = 60;
const DOUBT_ZOOM = 2.5;

const list = byId("blocks");
const view = new BlockView(document.querySelector(".flood"), byId("figures"));
const { flood } = view;
const blocks = new ReviewedBlocks(view, (block, state) => {
  const option = [...list.options].find((each) => each.value === block);
  if (state) {
    option.dataset.status = state.status;
    option.toggleAttribute("data-unsaved", state.unsaved);
    listed = block;
  }
  if (!blocks.busy) list.value = listed;
  refresh();
});
let listed = list.value;
let nudge = null;

const having = (status) => [...list.options].filter((option) => option.dataset.status === status);
const idle = () => !blocks.busy && !nudge;
const editable = () => idle() && blocks.shown !== null;
const crystals = (kind = "g") => [...flood.viewport.overlay.querySelectorAll(kind)].map((mark) => Number(mark.dataset.crystal));

function tally() {
  const [doubted, failed] = [having("review").length, having("failed").length];
  return `${doubted} of ${list.length} in doubt${failed ? `, and ${failed} failed` : ""}`;
}

function refresh() {
  for (const option of list.options) {
    const label = `${option.value} (${option.dataset.status}${"unsaved" in option.dataset ? ", unsaved" : ""})`;
    if (option.text !== label) option.text = label;
  }
  const [edits, crystal] = [blocks.history?.now, flood.selected];
  const chosen = editable() && blocks.fittable && crystal !== null;
  const enabled = {
    blocks: idle(),
    jump: idle(),
    previous: idle() && list.selectedIndex > 0,
    next: idle() && list.selectedIndex < list.length - 1,
    pin: chosen,
    dead: chosen,
    alive: chosen,
    undo: editable() && blocks.history.peek(-1),
    redo: editable() && blocks.history.peek(1),
    clear: editable() && Object.values(edits).some((marks) => Object.keys(marks).length),
    doubt: editable() && byId("conflict").hidden,
    accept: editable() && byId("conflict").hidden,
  };
  for (const [id, on] of Object.entries(enabled)) byId(id).disabled = !on;
  byId("pin").ariaPressed = Boolean(edits?.pins[crystal]);
  for (const mark of ["dead", "alive"]) byId(mark).ariaPressed = Boolean(edits?.[mark].includes(crystal));
  byId("crystal").value = crystal ?? "";
  byId("left").textContent = tally();
  byId("stage").ariaBusy = !idle();
}

// The page stays on the block, so that a second click cannot accept another one unseen.
async function save(action) {
  const block = blocks.shown;
  if (!(await blocks.save(action))) return;
  const left = having("review").length ? `${tally()}; J goes on.` : "No block is left in doubt.";
  const failed = having("failed").length && !having("review").length ? ` But ${having("failed").length} failed: J shows why.` : "";
  say(`${block} is ${action === "accept" ? "accepted and saved" : "saved, still in doubt"}. ${left}${failed}`);
}

function jump() {
  const accepted = list.selectedOptions[0].dataset.status === "ok" && !("unsaved" in list.selectedOptions[0].dataset);
  const doubts = blocks.shown === null || accepted ? [] : crystals(".doubtful");
  const onward = (options) => options.find((option) => option.index > list.selectedIndex) ?? options.find((option) => !option.selected);
  const block = onward(having("review")) ?? (doubts.length ? null : onward(having("failed")));
  const crystal = doubts.find((each) => each > (flood.selected ?? -1)) ?? (block ? undefined : doubts[0]);
  if (crystal === undefined) return block ? blocks.open(block.value) : say("There is no further doubt to go to.");
  flood.viewport.zoomBy(Math.max(DOUBT_ZOOM / flood.viewport.zoom, 1));
  flood.viewport.centreOn(flood.centre(crystal));
  flood.select(crystal);
  say(`Doubt ${doubts.indexOf(crystal) + 1} of ${doubts.length} in this block: crystal ${crystal}.`);
}

async function pin(crystal, place, home) {
  const fitted = await blocks.edit((edits) => (edits.pins[crystal] = place));
  if (!fitted && flood.centre(crystal) === place) flood.moveMark(crystal, home);
}

function mark(wanted, opposite) {
  const others = (marked) => marked.filter((crystal) => crystal !== flood.selected);
  blocks.edit((edits) => {
    edits[wanted] = edits[wanted].includes(flood.selected) ? others(edits[wanted]) : [...edits[wanted], flood.selected];
    edits[opposite] = others(edits[opposite]);
  });
}

// The mark moves with each press, and the block is fitted when the presses pause.
function arrow(direction, event) {
  const crystal = nudge?.crystal ?? flood.selected;
  if (crystal === null) return flood.viewport.panBy(direction.map((step) => step * PAN_PIXELS));
  if (blocks.busy || !blocks.fittable) return;
  const [bins, home] = [event.shiftKey ? NUDGE.withShift : NUDGE.bins, nudge?.home ?? flood.centre(crystal)];
  flood.moveMark(crystal, flood.centre(crystal).map((value, axis) => value + bins * direction[axis]));
  clearTimeout(nudge?.timer);
  const settle = () => {
    nudge = null;
    pin(crystal, flood.centre(crystal), home);
  };
  nudge = { crystal, home, timer: setTimeout(settle, NUDGE.pauseMs) };
  refresh();
}

function choose(crystal) {
  if (blocks.shown !== null) flood.select(clamp(crystal, 0, crystals().length - 1));
}

const clicks = {
  previous: () => blocks.open(list.options[list.selectedIndex - 1].value),
  next: () => blocks.open(list.options[list.selectedIndex + 1].value),
  jump,
  pin: () =>
    blocks.edit(({ pins }) => {
      if (flood.selected in pins) delete pins[flood.selected];
      else pins[flood.selected] = flood.centre(flood.selected);
    }),
  dead: () => mark("dead", "alive"),
  alive: () => mark("alive", "dead"),
  undo: () => blocks.step(-1),
  redo: () => blocks.step(1),
  clear: () => blocks.edit((edits) => Object.assign(edits, NO_EDITS)),
  doubt: () => save("doubt"),
  accept: () => save("accept"),
  help: () => byId("keys").toggleAttribute("hidden") || byId("keys").scrollIntoView(),
  seen: () => {
    byId("conflict").hidden = true;
    refresh();
  },
};
for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
list.onchange = () => blocks.open(list.value);
byId("crystal").onchange = ({ target }) => (target.value ? choose(Math.round(target.valueAsNumber)) : flood.select(null));
view.onselect = refresh;
flood.ongrab = (crystal) => editable() && blocks.fittable && ((place, home) => pin(crystal, place, home));
bindKeys(
  {
    arrowleft: (event) => arrow([-1, 0], event),
    arrowright: (event) => arrow([1, 0], event),
    arrowup: (event) => arrow([0, -1], event),
    arrowdown: (event) => arrow([0, 1], event),
    escape: () => blocks.shown !== null && flood.select(null),
    ".": () => choose((flood.selected ?? -1) + 1),
    ",": () => choose((flood.selected ?? 1) - 1),
    g: () => byId("crystal").select(),
    "]": () => flood.stepContrast(1),
    "[": () => flood.stepContrast(-1),
    "=": () => flood.controls.closer.click(),
  },
  () => flood.viewport.dragging,
);
addEventListener("beforeunload", (event) => blocks.atRisk && event.preventDefault());

// Work that was left unsaved comes first, and a block that failed has nothing to work on.
blocks.open((list.querySelector("[data-unsaved]") ?? list.querySelector(":not([data-status='failed'])") ?? list).value);
