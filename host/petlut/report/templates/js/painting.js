// Seeds: classes, and a byte for each voxel. A state is {classes, runs}, as report/painting.py describes.
const MOST_VOXELS_IN_CURVE = 2000;

class Painting {
  #volume;
  #places = new Map();
  #curves = new Map();
  onchange = () => {};

  constructor(volume, state) {
    this.#volume = volume;
    this.layer = new Layer(volume.shape, new Uint8Array(volume.mean.codes.length));
    this.history = new EditHistory(state);
    this.restore();
  }

  get classes() {
    return this.history.now.classes;
  }

  // Sets the layer from the history's present state, dropping any stroke that was not committed.
  restore() {
    const { runs } = this.history.now;
    this.#places = new Map(this.classes.map(({ code }) => [code, []]));
    this.#curves.clear();
    for (let i = 0, start = 0; i < runs.length; start += runs[i + 1], i += 2) {
      this.layer.codes.fill(runs[i], start, start + runs[i + 1]);
      if (runs[i]) for (let place = start; place < start + runs[i + 1]; place++) this.#places.get(runs[i]).push(place);
    }
    this.onchange();
  }

  replace(state) {
    if (JSON.stringify(state) !== JSON.stringify(this.history.now)) this.history.add(state);
    this.restore();
  }

  // Makes the layer, with these classes, a step of the history. The seeds of any other class go.
  commit(classes = this.classes) {
    const [{ codes }, runs, kept] = [this.layer, [], new Uint8Array(256)];
    for (const { code } of classes) kept[code] = code;
    for (let place = 0, start = 0; place < codes.length; place++) {
      if (place + 1 < codes.length && kept[codes[place + 1]] === kept[codes[start]]) continue;
      runs.push(kept[codes[start]], place + 1 - start);
      start = place + 1;
    }
    this.replace({ classes, runs });
  }

  step(steps) {
    this.history.step(steps);
    this.restore();
  }

  places(code) {
    return this.#places.get(code) ?? [];
  }

  // The mean curve of a class's seeds.
  curve(code) {
    if (!this.#curves.has(code)) {
      const every = Math.ceil(this.places(code).length / MOST_VOXELS_IN_CURVE);
      const sample = this.places(code).filter((_, index) => index % every === 0);
      this.#curves.set(code, this.#volume.curve(sample.map((place) => this.#volume.voxelAt(place))));
    }
    return this.#curves.get(code);
  }

  // As a table of points. A name that a spreadsheet would run as a formula gets an apostrophe.
  table() {
    const quoted = (name) => `"${name.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
    const rows = this.classes.flatMap(({ code, label, name }) =>
      this.places(code).map((place) => [...this.#volume.voxelAt(place), label, quoted(name)].join("\t")),
    );
    return ["i\tj\tk\tlabel\tname", ...rows, ""].join("\n");
  }
}
