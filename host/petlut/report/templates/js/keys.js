// Keys. A control with `data-key` is clicked by that key, and `others` maps further keys to functions.
// A held key repeats only those functions, so that it cannot press a button again and again.
const TYPED_IN = "input[type='text'], input[type='number'], select";

function bindKeys(others, paused = () => false) {
  for (const control of document.querySelectorAll("[data-key]")) {
    const label = control.closest("label") ?? control;
    label.title = `${label.title || label.ariaLabel || label.textContent.trim()} (key: ${control.dataset.key.toUpperCase()})`;
  }
  // A list that kept the focus after a choice would swallow the keys.
  document.addEventListener("change", (event) => event.target.matches("select") && event.target.blur());
  document.addEventListener("keydown", (event) => {
    let key = event.key.toLowerCase();
    if (event.target.matches(TYPED_IN)) return void (["enter", "escape"].includes(key) && event.target.blur());
    if (event.altKey || paused() || (event.target.type === "range" && key.startsWith("arrow"))) return;
    if (event.ctrlKey || event.metaKey) key = { z: event.shiftKey ? "y" : "z", y: "y" }[key];
    const control = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
    if (!control && !Object.hasOwn(others, key)) return;
    event.preventDefault();
    if (!control) others[key](event);
    else if (!event.repeat) control.click();
  });
}
