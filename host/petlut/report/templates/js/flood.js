// A flood with its boundaries, centres, ids and stray peaks. `element` is the `flood` macro of block.html.
const GRAB_PIXELS = 12;
const LABEL = { digit: 7, gap: 3, height: 12, rise: 6 }; // pixels
const ZOOM_STEP = 1.5;
const CONTRAST_STEP = 0.5;

class FloodView {
  #block = null;
  #image = null;
  #counts = null;
  #boundaries = null;
  #marks = [];
  #strays = [];
  selected = null;
  onselect = () => {};
  // Set to let centres be dragged. It is given the crystal, and returns a function to call with its new place.
  ongrab = () => null;

  constructor(element) {
    this.element = element;
    this.controls = Object.fromEntries([...element.querySelectorAll("[name]")].map((each) => [each.name, each]));
    this.viewport = new Viewport(element.querySelector(".viewport"), {
      draw: (pen) => this.#block && this.#draw(pen),
      grab: (point) => this.#grab(point),
      click: (point) => this.#block && this.select(this.#nearest(point)),
      hover: (point) => (this.controls.place.value = point ? `x ${point[0].toFixed(1)}, y ${point[1].toFixed(1)}` : ""),
    });
    const { ids, boundaries, contrast, closer, further, whole } = this.controls;
    ids.onchange = boundaries.onchange = () => this.viewport.redraw();
    contrast.oninput = () => this.#shade();
    closer.onclick = () => this.viewport.zoomBy(ZOOM_STEP, this.centre(this.selected));
    further.onclick = () => this.viewport.zoomBy(1 / ZOOM_STEP);
    whole.onclick = () => this.viewport.home();
  }

  // `block` is a Drawing's `data`. Another fit of the same flood keeps the zoom and the selection.
  async show(block, { sameFlood = false } = {}) {
    const counts = await unpack(block.flood);
    [this.#block, this.#counts, this.#boundaries] = [block, counts, new Path2D(block.boundaries)];
    this.#marks = block.marks.map(({ kinds }, crystal) => {
      const parts = [svg("circle", { r: 2.5 }), svg("text", { y: -LABEL.rise }, String(crystal))];
      return svg("g", { class: kinds, "data-crystal": crystal }, ...parts);
    });
    this.#strays = block.strays.map(() => svg("circle", { class: "stray", r: 8 }));
    this.viewport.overlay.replaceChildren(...this.#strays, ...this.#marks);
    if (!sameFlood) this.viewport.frame(block.size, block.view);
    this.select(sameFlood ? this.selected : null);
    this.#shade();
    this.viewport.drawNow();
  }

  centre(crystal) {
    return this.#block?.marks[crystal]?.at;
  }

  select(crystal) {
    this.#marks[this.selected]?.classList.remove("selected");
    this.#marks[crystal]?.classList.add("selected");
    this.selected = crystal;
    if (crystal !== null && !this.viewport.shows(this.centre(crystal))) this.viewport.centreOn(this.centre(crystal));
    this.viewport.redraw();
    this.onselect(crystal);
  }

  // Moves only the mark. It cannot leave the flood.
  moveMark(crystal, point) {
    const inside = (value, axis) => Math.round(100 * clamp(value, 0, this.#block.size[axis])) / 100;
    this.#block.marks[crystal].at = point.map(inside);
    this.viewport.redraw();
  }

  stepContrast(steps) {
    this.controls.contrast.valueAsNumber += steps * CONTRAST_STEP;
    this.#shade();
  }

  // Each step of contrast halves the count that is drawn brightest.
  #shade() {
    if (!this.#block) return;
    const { size, full, power, ramp } = this.#block;
    const { codes, values } = this.#counts;
    const brightest = full / 2 ** this.controls.contrast.valueAsNumber;
    const palette = Uint32Array.from(values, (count) => pixel(along(ramp, (count / brightest) ** power)));
    this.#image = shaded(...size, palette, (x, y) => codes[y * size[0] + x]);
    this.viewport.redraw();
  }

  #nearest(point) {
    const distances = this.#block.marks.map(({ at }) => distance(at, point));
    return distances.indexOf(Math.min(...distances));
  }

  #grab(point) {
    if (!this.#block) return null;
    const within = (crystal) => distance(this.centre(crystal), point) * this.viewport.scale <= GRAB_PIXELS;
    const crystal = this.#nearest(point);
    const dropped = within(crystal) && this.ongrab(crystal);
    if (!dropped) return null;
    const home = this.centre(crystal);
    this.select(crystal);
    return {
      move: (to) => this.moveMark(crystal, to),
      drop: (moved) => moved && dropped(this.centre(crystal), home),
      cancel: () => this.moveMark(crystal, home),
    };
  }

  #draw(pen) {
    const { stretch, trails = [], marks } = this.#block;
    pen.drawImage(this.#image, 0, 0);
    pen.lineWidth = 1 / this.viewport.scale;
    if (this.controls.boundaries.checked) {
      const edges = new Path2D();
      edges.addPath(this.#boundaries, new DOMMatrix().scale(...stretch));
      pen.strokeStyle = `${this.#block.boundaryColour}c0`;
      pen.stroke(edges);
    }
    pen.lineWidth *= 2;
    pen.strokeStyle = getComputedStyle(this.element).getPropertyValue("--changed");
    pen.stroke(new Path2D(trails.map(([crystal, x, y]) => `M${x} ${y}L${marks[crystal].at.join(" ")}`).join("")));
    const place = (element, point) => element.setAttribute("transform", `translate(${this.viewport.toScreen(point)})`);
    this.#marks.forEach((element, crystal) => place(element, marks[crystal].at));
    this.#strays.forEach((element, index) => place(element, this.#block.strays[index]));
    this.#thinLabels();
  }

  // An id that would overprint another is left out until there is room. Those that matter most go first.
  #thinLabels() {
    const { marks } = this.#block;
    const rank = (crystal) => {
      const { kinds } = marks[crystal];
      return crystal === this.selected ? 3 : kinds.includes("changed") ? 2 : Number(kinds !== "live");
    };
    const placed = [];
    for (const crystal of [...marks.keys()].sort((a, b) => rank(b) - rank(a))) {
      const [x, y] = this.viewport.toScreen(marks[crystal].at);
      const half = (String(crystal).length * LABEL.digit + LABEL.gap) / 2;
      const clear = (other) => Math.abs(other.x - x) >= other.half + half || Math.abs(other.y - y) >= LABEL.height;
      const wanted = this.controls.ids.checked || crystal === this.selected;
      const shown = wanted && this.viewport.shows(marks[crystal].at) && placed.every(clear);
      if (shown) placed.push({ x, y, half });
      this.#marks[crystal].classList.toggle("unlabelled", !shown);
    }
  }
}
