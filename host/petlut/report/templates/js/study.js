// A dynamic image in up to three planes, at any frame, under an overlay, with the curve under the pointer.
// `element` is the `viewer` macro of study.html.
const GREYS = ["#000000", "#ffffff"];
const MAP_COLOURS = ["#2a4bff", "#ff20c0", "#ff3b00"];
const MAP_BOLDNESS = 1.6; // a map is mostly clear, and needs more opacity than labels
const BEYOND_MEAN = 1.2; // frames are brighter than the mean image, and share its scale

const classPalette = (colours) => Uint32Array.from({ length: 256 }, (_, code) => (colours[code] ? pixel(channels(colours[code])) : 0));

class StudyView {
  #overlays = [];
  #classes = null;
  #pointer = null;
  #pending = null;
  // What a page may replace. `grab` takes a press on a plane, as in Viewport; the others add to the drawing.
  grab = (plane, point) => this.follow(plane, point);
  marks = () => [];
  topLayers = () => [];
  curves = (ofRegions, underPointer) => underPointer;

  constructor(element, volume, cursor) {
    Object.assign(this, { element, volume, cursor });
    this.controls = Object.fromEntries([...element.querySelectorAll("[name]")].map((each) => [each.name, each]));
    const flat = (normal) => volume.axes.some((axis, other) => other !== normal && volume.shape[axis] === 1);
    const normals = [2, 1, 0].filter((normal) => !flat(normal));
    this.planes = (normals.length ? normals : [2]).map((normal) => new Plane(this, normal));
    this.active = this.planes[0];
    element.querySelector(".planes").prepend(...this.planes.map((plane) => plane.element));
    element.classList.toggle("single", this.planes.length === 1);
    for (const name of ["frame", "contrast", "opacity", "overlay"]) this.controls[name].oninput = () => this.redraw();
    this.controls.whole.onclick = () => this.planes.forEach((plane) => plane.viewport.home());
    this.controls.highest.onclick = () => this.#goToHighest();
    this.ready = volume.loaded.then(() => {
      Object.assign(this.controls.frame, { max: volume.frames.length, disabled: false });
      this.redraw();
    });
    this.redraw();
  }

  // `overlays` is what `overlays` of report/dpet.py gives; null takes them away.
  async showResult(overlays) {
    const shown = this.controls.overlay.selectedIndex;
    const made = [];
    let classes = null;
    if (overlays) {
      classes = { layer: await this.volume.classes(overlays.labels), list: [null, ...overlays.classes] };
      const colours = classes.list.map((each) => each && !each.background && each.colour);
      made.push({ name: "Labels", layer: classes.layer, palette: classPalette(colours) });
      made.push({ name: "Outlines", layer: classes.layer, outlines: colours, opacity: 1 });
      for (const { packed, ...map } of overlays.maps) {
        const layer = await this.volume.map(packed);
        const shares = layer.values.map((value) => clamp((value - map.low) / (map.high - map.low), 0, 1));
        made.push({ ...map, layer, palette: Uint32Array.from(shares, (share) => pixel(along(MAP_COLOURS, share), Math.min(3 * share, 1))) });
      }
    }
    [this.#classes, this.#overlays] = [classes, made];
    this.controls.overlay.replaceChildren(...[...made, { name: "None" }].map(({ name }) => html("option", {}, name)));
    this.controls.overlay.selectedIndex = shown > 0 && shown < made.length ? shown : 0;
    this.redraw();
  }

  // From the bottom up.
  layers() {
    const { frame, contrast, opacity, overlay } = this.controls;
    const layer = this.volume.frames[frame.valueAsNumber - 1] ?? this.volume.mean;
    const palette = Uint32Array.from(layer.values, (value) => pixel(along(GREYS, value / this.#white(contrast))));
    const chosen = this.#overlays[overlay.selectedIndex];
    return [{ layer, palette }, ...(chosen ? [{ opacity: Math.min(opacity.valueAsNumber * (chosen.unit ? MAP_BOLDNESS : 1), 1), ...chosen }] : []), ...this.topLayers()];
  }

  #white(contrast) {
    return (BEYOND_MEAN * this.volume.full) / 2 ** contrast.valueAsNumber;
  }

  moveTo(voxel) {
    this.cursor = voxel.map((at, axis) => clamp(at, 0, this.volume.shape[axis] - 1));
    if (this.#pointer) this.#pointer[this.active.axis] = this.cursor[this.active.axis];
    this.redraw();
  }

  #goToHighest() {
    const { codes } = this.#overlays[this.controls.overlay.selectedIndex].layer;
    this.#pointer = null;
    this.moveTo(this.volume.voxelAt(codes.indexOf(codes.reduce((most, code) => Math.max(most, code)))));
  }

  // The cursor follows a drag.
  follow(plane, point) {
    const move = (to) => plane.voxelAt(to) && this.moveTo(plane.voxelAt(to));
    move(point);
    return { move };
  }

  hover(plane, point) {
    [this.active, this.hovered, this.#pointer] = [plane, point, point && plane.voxelAt(point)];
    this.redraw();
  }

  enlarge(plane) {
    for (const each of this.planes) each.element.classList.toggle("enlarged", each === plane);
    this.active = plane ?? this.active;
  }

  // Keys for bindKeys.
  get keys() {
    const step = (name, steps) => () => {
      this.controls[name].stepUp(steps);
      this.redraw();
    };
    const cycle = () => {
      this.controls.overlay.selectedIndex = (this.controls.overlay.selectedIndex + 1) % this.controls.overlay.length;
      this.redraw();
    };
    const zoom = (factor) => () => this.active.viewport.zoomBy(factor, this.active.pointOf(this.cursor));
    return {
      ".": step("frame", 1),
      ",": step("frame", -1),
      "]": step("contrast", 2),
      "[": step("contrast", -2),
      u: () => this.active.stepBy(1),
      d: () => this.active.stepBy(-1),
      o: cycle,
      "+": zoom(1.5),
      "=": zoom(1.5),
      "-": zoom(1 / 1.5),
    };
  }

  redraw() {
    for (const plane of this.planes) plane.viewport.redraw();
    this.#pending ??= requestAnimationFrame(() => {
      this.#pending = null;
      this.#describe();
      this.#probe(this.#pointer ?? this.cursor);
    });
  }

  #describe() {
    const { frame, time, scale, contrast, overlay } = this.controls;
    const span = this.volume.minutes[frame.valueAsNumber - 1];
    time.value = span ? `frame ${frame.value}, ${span.map((minutes) => figure(minutes)).join(" to ")} min` : "mean image";
    const ramp = (stops, from, to) => [`${from} `, html("i", { class: "ramp", style: `background: linear-gradient(90deg, ${stops})` }), ` ${to} `];
    const map = this.#overlays[overlay.selectedIndex];
    this.controls.highest.hidden = !map?.unit;
    scale.replaceChildren(
      html("span", {}, ...ramp(GREYS, 0, `${figure(this.#white(contrast), 2)} ${this.volume.unit}`)),
      map?.unit ? html("span", {}, ...ramp(MAP_COLOURS, `${map.name}: ${figure(map.low)}`, `${figure(map.high)} ${map.unit}`)) : "",
    );
  }

  #probe(voxel) {
    const { volume } = this;
    const frame = this.controls.frame.valueAsNumber - 1;
    const found = this.#classes?.list[this.#classes.layer.code(voxel)];
    const maps = this.#overlays.filter((each) => each.unit).map(({ name, layer }) => `${name.toLowerCase()} ${layer.value(voxel).toFixed(2)}`);
    const activity = `${figure((volume.frames[frame] ?? volume.mean).value(voxel), 2)} ${volume.unit}`;
    this.controls.voxel.value = [`Voxel ${voxel.join(", ")}`, activity, found?.name, ...maps].filter(Boolean).join(" · ");
    if (!volume.frames.length) return;
    const x = volume.middles;
    const others = this.curves(this.#classes?.list.slice(1) ?? [], found ? [found] : []);
    const series = others.map(({ curve, colour }) => ({ kind: "line", x, y: curve, colour }));
    series.push({ kind: "points", x, y: volume.curve([...volume.around(voxel, [1, 1, 1])]) });
    const rules = frame < 0 ? [] : [{ at: x[frame], label: "" }];
    this.element.querySelector(".curve").replaceChildren(chart({ series, rules, xLabel: "minutes", yLabel: volume.unit }));
  }
}
