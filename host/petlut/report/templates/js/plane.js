// One plane of a StudyView, at the slice that holds its cursor. The picture's units are millimetres.

// By the direction across the plane: its name, and the directions at its left, right and top.
const PLANES = [["Sagittal", "P", "A", "S"], ["Coronal", "L", "R", "S"], ["Axial", "L", "R", "A"]];
const WHEEL_PIXELS_PER_SLICE = 50;
const CURSOR = { gap: 5, arm: 16, colour: "#ffe600" }; // pixels

class Plane {
  #study;
  #scratch = html("canvas");
  #turned = 0;

  // `normal` counts right, anterior and superior from 0.
  constructor(study, normal) {
    const { axes, shape, spacing } = study.volume;
    const [name, ...sides] = PLANES[normal];
    this.#study = study;
    this.axis = axes[normal];
    this.inPlane = axes.filter((axis) => axis !== this.axis);
    this.size = this.inPlane.map((axis) => shape[axis]);
    this.pitch = this.inPlane.map((axis) => spacing[axis]);
    this.slider = html("input", { type: "range", max: shape[this.axis] - 1, "aria-label": `${name} slice` });
    this.slider.oninput = () => this.stepBy(this.slider.valueAsNumber - study.cursor[this.axis]);
    this.caption = html("output");
    const picture = html("div", { class: "viewport" }, ...sides.map((side) => html("span", {}, side)));
    const enlarge = html("button", { class: "on-screen", "aria-label": `Enlarge the ${name.toLowerCase()} plane` }, "⤢");
    enlarge.onclick = () => study.enlarge(this.element.matches(".enlarged") ? null : this);
    const controls = shape[this.axis] > 1 ? [this.slider, this.caption, enlarge] : [];
    this.element = html("figure", { class: "plane" }, picture, html("figcaption", { class: "controls" }, name, ...controls));
    this.viewport = new Viewport(picture, {
      draw: (pen) => this.#draw(pen),
      grab: (point) => study.grab(this, point),
      hover: (point) => study.hover(this, point),
      wheel: (event) => this.#wheel(event),
    });
    this.viewport.frame(this.size.map((count, side) => count * this.pitch[side]));
  }

  // Between the voxels of an axis in the plane and the picture's columns (side 0) or rows (1), either way.
  #turn(side, at) {
    return this.#study.volume.reversed[this.inPlane[side]] === (side === 0) ? this.size[side] - 1 - at : at;
  }

  // Null outside the image.
  voxelAt(point) {
    const voxel = [...this.#study.cursor];
    this.inPlane.forEach((axis, side) => (voxel[axis] = this.#turn(side, Math.floor(point[side] / this.pitch[side]))));
    return this.inPlane.every((axis, side) => voxel[axis] >= 0 && voxel[axis] < this.size[side]) ? voxel : null;
  }

  pointOf(voxel) {
    return this.inPlane.map((axis, side) => (this.#turn(side, voxel[axis]) + 0.5) * this.pitch[side]);
  }

  stepBy(slices) {
    this.#study.moveTo(this.#study.cursor.map((at, axis) => (axis === this.axis ? at + slices : at)));
  }

  #wheel(event) {
    if (event.ctrlKey || this.#study.volume.shape[this.axis] === 1) return false;
    this.#turned += event.deltaMode ? Math.sign(event.deltaY) * WHEEL_PIXELS_PER_SLICE : event.deltaY;
    if (Math.abs(this.#turned) >= WHEEL_PIXELS_PER_SLICE) {
      this.stepBy(-Math.sign(this.#turned));
      this.#turned = 0;
    }
    return true;
  }

  // A layer's byte at each column and row of the picture.
  #cut({ codes, offsets }) {
    const [across, down] = this.inPlane.map((axis, side) => offsets[axis].map((_, at) => offsets[axis][this.#turn(side, at)]));
    const base = offsets[this.axis][this.#study.cursor[this.axis]];
    return (x, y) => codes[base + across[x] + down[y]];
  }

  #outline(pen, codeAt, colours) {
    const paths = colours.map(() => new Path2D());
    const [[width, height], [across, down], thick] = [this.size, this.pitch, 1.2 / this.viewport.scale];
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const [code, left, top] = [codeAt(x, y), x * across, y * down];
        if (x > 0 && codeAt(x - 1, y) !== code) paths[code].rect(left, top, thick, down);
        if (y > 0 && codeAt(x, y - 1) !== code) paths[code].rect(left, top, across, thick);
        if (x < width - 1 && codeAt(x + 1, y) !== code) paths[code].rect(left + across - thick, top, thick, down);
        if (y < height - 1 && codeAt(x, y + 1) !== code) paths[code].rect(left, top + down - thick, across, thick);
      }
    }
    colours.forEach((colour, code) => colour && Object.assign(pen, { fillStyle: colour }).fill(paths[code]));
  }

  #draw(pen) {
    const study = this.#study;
    for (const { layer, palette, outlines, opacity = 1 } of study.layers()) {
      pen.globalAlpha = opacity;
      if (outlines) this.#outline(pen, this.#cut(layer), outlines);
      else pen.drawImage(shaded(...this.size, palette, this.#cut(layer), this.#scratch), 0, 0, ...this.size.map((n, side) => n * this.pitch[side]));
    }
    const [[x, y], { gap, arm, colour }] = [this.viewport.toScreen(this.pointOf(study.cursor)), CURSOR];
    const arms = [-gap - arm, gap].map((from) => `M${x + from} ${y}h${arm}M${x} ${y + from}v${arm}`).join("");
    this.viewport.overlay.replaceChildren(svg("path", { d: arms, stroke: colour }), ...study.marks(this));
    this.slider.value = study.cursor[this.axis];
    this.caption.value = `${"ijk"[this.axis]} = ${study.cursor[this.axis]}`;
  }
}
