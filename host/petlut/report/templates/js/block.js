// A block: its flood, and beside it the maps and the spectrum of the crystal that is chosen in either.
const FIT_COLOUR = "#b3261e";

class BlockView {
  #block = null;
  #spectra = null;
  onselect = () => {};

  // `figures` holds what the macro of that name in block.html gives.
  constructor(flood, figures) {
    this.flood = new FloodView(flood);
    this.figures = figures;
    this.flood.onselect = (crystal) => this.#describe(crystal);
    figures.addEventListener("click", ({ target }) => {
      if (target.matches(".cells b")) this.flood.select(this.#cellsOf(target.closest("figure")).indexOf(target));
    });
  }

  async show(block, options) {
    const { spectra } = block;
    this.#spectra = spectra && { counts: await unpack(spectra.counts), fitted: await unpack(spectra.fitted) };
    this.#block = block;
    await this.flood.show(block, options);
  }

  #cellsOf(map) {
    return [...map.querySelectorAll(".cells b")];
  }

  #describe(crystal) {
    this.figures.querySelectorAll(".cells .selected").forEach((cell) => cell.classList.remove("selected"));
    this.figures.querySelector(".crystal").replaceChildren(...(crystal === null ? [this.#invitation()] : this.#facts(crystal)));
    this.onselect(crystal);
  }

  #invitation() {
    const what = this.#spectra ? "its spectrum and figures." : "its figures. Only a table made from events has spectra.";
    return html("p", { class: "soft on-screen" }, `Click a crystal to see ${what}`);
  }

  #facts(crystal) {
    const { site, kinds } = this.#block.marks[crystal];
    const place = ["layer", "row", "column"].slice(-site.length).map((name, i) => `${name} ${site[i]}`);
    const states = kinds.split(" ").filter((kind) => kind !== "live");
    const figures = [...this.figures.querySelectorAll(".maps figure")].map((map) => {
      const cell = this.#cellsOf(map)[crystal];
      cell.classList.add("selected");
      return `${map.querySelector("h3").textContent}: ${cell.textContent}`;
    });
    return [
      html("h3", {}, `Crystal ${crystal}: ${place.join(", ")}${states.length ? ` (${states.join(", ")})` : ""}`),
      ...(this.#spectra ? this.#spectrum(crystal) : []),
      html("p", { class: "soft" }, figures.join(" · ")),
    ];
  }

  #spectrum(crystal) {
    const { energies, scales, gains, window_kev } = this.#block.spectra;
    const row = ({ codes, values }) =>
      energies.map((_, bin) => scales[crystal] * values[codes[crystal * energies.length + bin]]);
    const gain = gains?.[crystal];
    const fitted = row(this.#spectra.fitted).map((height) => height || NaN);
    const picture = chart({
      series: [
        { kind: "area", x: energies, y: row(this.#spectra.counts) },
        { kind: "line", x: energies, y: fitted, colour: FIT_COLOUR },
      ],
      bands: gain ? [{ from: gain.window[0], to: gain.window[1] }] : [],
      rules: gain ? [{ at: gain.photopeak, label: gain.measured ? "511 keV" : "511 keV?" }] : [],
      xLabel: "energy above the pedestals, in the input's unit",
      yLabel: "events per unit",
    });
    const words = [
      fitted.some(Number.isFinite) ? "Blue is measured, and red is fitted." : "Nothing was fitted.",
      gain ? `Green is the window, ${window_kev.join(" to ")} keV.` : "The table has no gains.",
      gain && !gain.measured ? "This photopeak was not measured, but taken from the neighbours." : "",
    ];
    return [picture, html("p", { class: "soft" }, words.join(" "))];
  }
}
