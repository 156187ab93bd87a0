// The review page's dealings with the server, which fits and draws: opening a block, editing it, saving it.
const STOPPED =
  "petlut review has stopped, so nothing was changed. Your edits are kept: start it again, and open the address that it prints.";
const CONFLICT = 409;
const NO_EDITS = { pins: {}, dead: [], alive: [] };
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

class ReviewedBlocks {
  // By block: the table's version, its draft, and the history of its edits.
  #visited = new Map();
  #view;
  #onchange;
  shown = null;
  busy = false;

  // `onchange(block, {status, unsaved})` is called after every request, and with nothing before one.
  constructor(view, onchange) {
    [this.#view, this.#onchange] = [view, onchange];
  }

  get history() {
    return this.#visited.get(this.shown)?.history;
  }

  // Whether the block on show has a flood, without which it cannot be edited.
  get fittable() {
    return Boolean(this.#visited.get(this.shown)?.fittable);
  }

  // Edits that the server has no copy of.
  get atRisk() {
    return [...this.#visited.values()].some(({ notice, draft }) => notice && !same(draft.edits, draft.saved));
  }

  // Returns the answer once it is on show. A refusal is shown instead, and changes nothing.
  async #ask(action, request, doing) {
    this.busy = true;
    this.#onchange();
    say(doing);
    try {
      const answer = await post(action, request, STOPPED);
      await this.#show(request.block, answer);
      return answer;
    } catch (error) {
      if (error.status === CONFLICT) await this.open(request.block, request.edits);
      else say(error.stopped || !["accept", "doubt"].includes(action) ? error.message : `Not saved. ${error.message}`, "failed");
      return null;
    }
  }

  #done(block, answer) {
    this.busy = false;
    this.#onchange(block, answer && { status: answer.status, unsaved: !same(answer.draft?.edits, answer.draft?.saved) });
    return answer;
  }

  async #show(block, { verdict, figures, drawing, version, draft, notice, fittable }) {
    const known = this.#visited.get(block);
    const sameFlood = block === this.shown && same(known.draft.shape, draft?.shape) && known.draft.grid === draft.grid;
    byId("verdict").innerHTML = verdict;
    byId("stage").classList.toggle("empty", !drawing);
    this.shown = drawing ? block : null;
    if (!drawing) return;
    this.#visited.set(block, { history: known?.history, version, draft, notice, fittable });
    byId("figures").innerHTML = figures;
    await this.#view.show(drawing, { sameFlood });
  }

  // Unsaved edits, or the `refused` ones of a table that has since changed, are laid over what is on disk now.
  async open(block, refused) {
    const known = this.#visited.get(block);
    const draft = known && { ...known.draft, edits: refused ?? known.history.now };
    const answer = await this.#ask("open", { block, draft: draft && !same(draft.edits, draft.saved) ? draft : null }, "Opening…");
    if (answer?.draft) {
      const { saved, edits } = answer.draft;
      if (known?.version !== answer.version) this.#visited.get(block).history = new EditHistory(NO_EDITS);
      // Undo leads back through the saved table to the first fit, also on a later day.
      for (const state of known?.version === answer.version ? [edits] : [saved, edits]) {
        if (!same(this.history.now, state)) this.history.add(state);
      }
      say(answer.notice || (same(saved, edits) ? answer.hint : "This block has edits that are not saved yet."), answer.notice && "failed");
    }
    if (answer) byId("conflict").hidden = !(refused && answer.draft);
    if (answer && !answer.draft) say(`${refused ? "Not saved. " : ""}This block failed, so there is nothing to edit or accept.`, "failed");
    else if (answer && refused) say(`The table of ${block} has changed on disk. ${answer.notice}`, "failed");
    return this.#done(block, answer);
  }

  #request(edits) {
    return { block: this.shown, version: this.#visited.get(this.shown).version, before: this.history.now, edits };
  }

  async #fit(edits, record) {
    const block = this.shown;
    const answer = await this.#ask("fit", this.#request(edits), "Fitting…");
    if (answer) {
      record(answer.draft.edits);
      const { notice, change } = answer;
      say(`${change.words} ${notice}`, notice ? "failed" : change.grave ? "review" : "");
    }
    return this.#done(block, answer);
  }

  edit(mutate) {
    const edits = structuredClone(this.history.now);
    mutate(edits);
    return this.#fit(edits, (fitted) => this.history.add(fitted));
  }

  step(steps) {
    return this.#fit(this.history.peek(steps), () => this.history.step(steps));
  }

  async save(action) {
    const block = this.shown;
    return this.#done(block, await this.#ask(action, this.#request(this.history.now), "Saving…"));
  }
}
