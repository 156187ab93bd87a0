// States that undo and redo step through.
class EditHistory {
  #states;
  #place = 0;

  constructor(first) {
    this.#states = [first];
  }

  get now() {
    return this.#states[this.#place];
  }

  // The state so many steps on, or back; undefined where there is none.
  peek(steps) {
    return this.#states[this.#place + steps];
  }

  step(steps) {
    this.#place += steps;
    return this.now;
  }

  add(state) {
    this.#states.splice(++this.#place, Infinity, state);
  }
}
