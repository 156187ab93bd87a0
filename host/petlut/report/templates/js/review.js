// The server fits and draws. This keeps each block's unsaved edits, and turns gestures into requests.
const [blocks, stage, message] = ["blocks", "block", "message"].map((id) => document.getElementById(id));
const button = (id) => document.getElementById(id);
const GRAB_PIXELS = 16;
const DRAG_PIXELS = 3;

// By block: the table's version, its saved edits, and a history that ends with the edits on show.
const drafts = new Map();
let shown = null;
let selected = null;
let drag = null;
let cols = 1;

const edits = () => drafts.get(shown).history.at(-1);
const unsaved = (draft) => draft && JSON.stringify(draft.history.at(-1)) !== JSON.stringify(draft.saved);
const busy = () => stage.ariaBusy === "true";
const inDoubt = () => [...blocks.options].filter((option) => option.dataset.status === "review");

function say(text, failed = false) {
  message.textContent = text;
  message.className = failed ? "failed" : "";
}

function hint() {
  if (selected === null) return "Drag a centre onto its peak and the others follow. Click one to mark it dead.";
  return `Crystal ${selected}: row ${Math.floor(selected / cols)}, column ${selected % cols}.`;
}

function refresh() {
  const ready = shown !== null && !busy();
  for (const option of blocks.options) {
    const label = `${option.value} (${option.dataset.status}${unsaved(drafts.get(option.value)) ? ", unsaved" : ""})`;
    if (option.text !== label) option.text = label;
  }
  button("left").textContent = `${inDoubt().length} of ${blocks.length} in doubt`;
  blocks.disabled = busy();
  button("previous").disabled = busy() || blocks.selectedIndex === 0;
  button("next").disabled = busy() || blocks.selectedIndex === blocks.length - 1;
  button("accept").disabled = button("doubt").disabled = !ready;
  button("undo").disabled = !ready || drafts.get(shown).history.length < 2;
  button("dead").disabled = !ready || selected === null;
  button("dead").textContent = shown !== null && edits().dead.includes(selected) ? "Unmark dead" : "Mark dead";
  button("unpin").disabled = !ready || !(selected in edits().pins);
  for (const mark of stage.querySelectorAll("[data-crystal]")) {
    mark.classList.toggle("selected", Number(mark.dataset.crystal) === selected);
  }
}

// Shows the answer and passes it to `then`; a refusal is shown instead, and changes nothing.
async function ask(action, request, then) {
  stage.ariaBusy = "true";
  say(action === "fit" ? "Fitting…" : "Saving…");
  refresh();
  try {
    const response = await fetch(action, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(request),
    }).catch(() => Promise.reject(new Error("petlut review has stopped, so nothing was changed.")));
    if (!response.ok) throw new Error(await response.text());
    const answer = await response.json();
    const { scrollLeft = 0, scrollTop = 0 } = stage.querySelector(".viewport") ?? {};
    const hidden = [...stage.querySelectorAll("input:not(:checked)")].map((box) => box.name);
    stage.innerHTML = answer.html;
    for (const box of stage.querySelectorAll("input")) box.checked = !hidden.includes(box.name);
    stage.querySelector(".viewport").scrollTo(scrollLeft, scrollTop);
    cols = answer.cols;
    then(answer);
    say(unsaved(drafts.get(shown)) ? `Not saved yet. ${hint()}` : hint());
    return true;
  } catch (error) {
    say(error.message, true);
    return false;
  } finally {
    stage.ariaBusy = "false";
    refresh();
  }
}

const withEdits = (block, edits) => ({ block, edits, version: drafts.get(block).version });

async function open(block) {
  const draft = drafts.get(block);
  blocks.value = block;
  shown = selected = null;
  const resumed = unsaved(draft);
  const opened = await ask("fit", resumed ? withEdits(block, draft.history.at(-1)) : { block }, (answer) => {
    shown = block;
    if (resumed) return;
    blocks.selectedOptions[0].dataset.status = answer.status;
    if (draft?.version !== answer.version) {
      drafts.set(block, { version: answer.version, saved: answer.edits, history: [answer.edits] });
    }
  });
  if (!opened) stage.replaceChildren();
  return opened;
}

function change(mutate) {
  const next = structuredClone(edits());
  mutate(next);
  return ask("fit", withEdits(shown, next), (answer) => drafts.get(shown).history.push(answer.edits));
}

async function save(action) {
  const block = shown;
  const saved = await ask(action, withEdits(block, edits()), (answer) => {
    Object.assign(drafts.get(block), { version: answer.version, saved: answer.edits });
    blocks.selectedOptions[0].dataset.status = answer.status;
  });
  if (!saved) return;
  const others = inDoubt().filter((option) => option.value !== block);
  const next = others.find((option) => option.index > blocks.selectedIndex) ?? others[0];
  if (next && !(await open(next.value))) return;
  const done = inDoubt().length ? "" : " No block is left in doubt.";
  say(`${block} is ${action === "accept" ? "accepted and saved" : "saved, still in doubt"}.${done}`);
}

const step = (by) => open(blocks.options[blocks.selectedIndex + by].value);
button("previous").onclick = () => step(-1);
button("next").onclick = () => step(1);
button("accept").onclick = () => save("accept");
button("doubt").onclick = () => save("doubt");
button("unpin").onclick = () => change((next) => delete next.pins[selected]);
button("zoom").onchange = (event) => stage.style.setProperty("--zoom", event.target.value);
blocks.onchange = () => open(blocks.value);
button("dead").onclick = () =>
  change((next) => {
    next.dead = next.dead.includes(selected) ? next.dead.filter((id) => id !== selected) : [...next.dead, selected];
  });
button("undo").onclick = () => {
  const { history } = drafts.get(shown);
  ask("fit", withEdits(shown, history.at(-2)), () => history.pop());
};

const toScreen = (mark) => new DOMPoint().matrixTransform(mark.getScreenCTM());
const apart = (point, event) => Math.hypot(point.x - event.clientX, point.y - event.clientY);

// Centres are too small to hit, so the nearest one within reach is taken.
function markAt(flood, event) {
  const marks = [...flood.querySelectorAll("[data-crystal]")];
  const distances = marks.map((mark) => apart(toScreen(mark), event));
  const least = Math.min(...distances);
  return event.target.closest("[data-crystal]") ?? (least < GRAB_PIXELS ? marks[distances.indexOf(least)] : null);
}

stage.onpointerdown = (event) => {
  const flood = event.target.closest(".flood");
  if (!flood || busy() || event.button !== 0) return;
  const mark = markAt(flood, event);
  selected = mark ? Number(mark.dataset.crystal) : null;
  say(hint());
  refresh();
  if (!mark) return;
  drag = { flood, mark, home: mark.getAttribute("transform"), from: new DOMPoint(event.clientX, event.clientY) };
  flood.setPointerCapture(event.pointerId);
};

stage.onpointermove = (event) => {
  if (!drag || (!drag.to && apart(drag.from, event) < DRAG_PIXELS)) return;
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(drag.flood.getScreenCTM().inverse());
  const view = drag.flood.viewBox.baseVal;
  const inside = (value, low, size) => Math.round(100 * Math.min(Math.max(value, low), low + size)) / 100;
  drag.to = [inside(x, view.x, view.width), inside(y, view.y, view.height)];
  drag.mark.setAttribute("transform", `translate(${drag.to.join(" ")})`);
};

stage.onpointerup = stage.onpointercancel = async (event) => {
  const { mark, home, to } = drag ?? {};
  drag = null;
  if (!to) return;
  const pinned = event.type === "pointerup" && (await change((next) => (next.pins[selected] = to)));
  if (!pinned) mark.setAttribute("transform", home);
};

const KEYS = { n: "next", p: "previous", d: "dead", u: "unpin", z: "undo" };
document.onkeydown = (event) => {
  const id = KEYS[event.key.toLowerCase()];
  const held = event.altKey || ((event.ctrlKey || event.metaKey) && id !== "undo");
  if (id && !held && !drag && event.target.tagName !== "SELECT") button(id).click();
};

window.onbeforeunload = (event) => {
  if ([...drafts.values()].some(unsaved)) event.preventDefault();
};

if (blocks.length) open(blocks.value);
else say("No table in this folder can be opened. The report gives the reasons.", true);
