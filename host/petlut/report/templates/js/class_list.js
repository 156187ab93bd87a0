// The list in which a painting's classes are chosen, named, added and removed.
class ClassList {
  #element;
  #painting;
  #colours;
  #chosen = null;

  // `colours` is by code; there can be as many classes as it has colours.
  constructor(element, painting, colours) {
    [this.#element, this.#painting, this.#colours] = [element, painting, colours];
  }

  get chosen() {
    const { classes } = this.#painting;
    return classes.find(({ code }) => code === this.#chosen) ?? classes[0];
  }

  get freeCode() {
    return this.#colours.findIndex((colour, code) => colour && this.#painting.classes.every((each) => each.code !== code));
  }

  choose(code) {
    this.#chosen = code;
    this.show();
  }

  add() {
    const { classes } = this.#painting;
    const label = Math.max(0, ...classes.map((each) => each.label)) + 1;
    this.#chosen = this.freeCode;
    this.#painting.commit([...classes, { code: this.#chosen, label, name: `class-${label}` }]);
    this.#element.querySelector("li:last-child [type='text']").select();
  }

  remove() {
    this.#painting.commit(this.#painting.classes.filter((each) => each !== this.chosen));
  }

  // Rows are kept while their classes are, so that a click or Tab that ends a renaming is not lost.
  show() {
    const { classes } = this.#painting;
    const rows = [...this.#element.children];
    if (`${rows.map((row) => row.dataset.code)}` !== `${classes.map(({ code }) => code)}`) {
      this.#element.replaceChildren(...classes.map(({ code }) => this.#row(code)));
    }
    classes.forEach((each, index) => {
      const [radio, name, count] = this.#element.children[index].querySelectorAll("input, output");
      radio.checked = each === this.chosen;
      radio.ariaLabel = `Choose ${each.name}`;
      // A name that is being typed is left alone.
      if (name !== document.activeElement || name.defaultValue !== each.name) name.value = name.defaultValue = each.name;
      name.ariaLabel = `Name of label ${each.label}`;
      count.value = `${this.#painting.places(each.code).length.toLocaleString("en")} voxels`;
    });
  }

  #row(code) {
    const [radio, name] = [html("input", { type: "radio", name: "class" }), html("input", { type: "text" })];
    radio.onchange = name.onfocus = () => this.choose(code);
    name.onchange = () => {
      const renamed = (each) => (each.code === code ? { ...each, name: name.value.trim() || each.name } : each);
      this.#painting.commit(this.#painting.classes.map(renamed));
    };
    const swatch = html("span", { class: "swatch", style: `background: ${this.#colours[code]}` });
    return html("li", { "data-code": code }, html("label", {}, radio, swatch), name, html("output", { class: "soft" }));
  }
}
