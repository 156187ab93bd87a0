// A window onto a picture, which the wheel zooms and a drag pans.
//
// Its owner gives `draw(pen)`, where the pen works in the picture's units, and may put marks of constant size
// into `overlay`, which works in pixels. The owner may also give:
//   grab(point, event)  returns {move(point), drop(moved), cancel()} to take a drag for itself
//   click(point)        for a press that nobody took and that did not move
//   hover(point)        with null when the pointer leaves
//   wheel(event)        returns true if it used the turn
const MOST_ZOOM = 40;
const DRAG_PIXELS = 3;
const ZOOM_PER_WHEEL_PIXEL = 1.002;
const PIXELS_PER_WHEEL_LINE = 33;
// A page that is being scrolled keeps the wheel when a picture passes under the pointer.
const SCROLL_PAUSE_MS = 400;
let lastScroll = -Infinity;
addEventListener("scroll", (event) => (lastScroll = event.timeStamp));

class Viewport {
  #owner;
  #box = [0, 0, 1, 1];
  #extent = [1, 1];
  #centre = [0.5, 0.5];
  #size = [600, 600];
  #pending = null;
  #drag = null;
  zoom = 1;

  constructor(element, owner) {
    this.#owner = owner;
    this.element = element;
    this.canvas = html("canvas");
    this.overlay = svg("svg");
    element.prepend(this.canvas, this.overlay);
    element.addEventListener("wheel", (event) => this.#turn(event), { passive: false });
    element.onpointerdown = (event) => this.#press(event);
    element.onpointermove = (event) => this.#move(event);
    element.onpointerup = element.onpointercancel = (event) => this.#release(event);
    element.onpointerleave = () => owner.hover?.(null);
    element.oncontextmenu = (event) => event.preventDefault();
    new ResizeObserver(() => this.drawNow()).observe(element);
    addEventListener("beforeprint", () => this.drawNow());
  }

  get dragging() {
    return this.#drag !== null;
  }

  // Pixels per unit of the picture.
  get scale() {
    return this.zoom * this.#fitting(this.#box.slice(2));
  }

  #fitting([width, height]) {
    return Math.min(this.#size[0] / width, this.#size[1] / height);
  }

  // The picture's size, and the part of it, as left, top, width and height, that `home` shows.
  frame(extent, box = [0, 0, ...extent]) {
    [this.#extent, this.#box] = [extent, box];
    this.home();
  }

  home() {
    const [left, top, width, height] = this.#box;
    this.zoom = 1;
    this.centreOn([left + width / 2, top + height / 2]);
  }

  centreOn(point) {
    this.#centre = point.map((value, axis) => clamp(value, 0, this.#extent[axis]));
    this.redraw();
  }

  panBy(pixels) {
    this.centreOn(this.#centre.map((value, axis) => value + pixels[axis] / this.scale));
  }

  // `about` stays where it is on the screen. Returns whether there was room to zoom.
  zoomBy(factor, about = this.#centre) {
    const least = this.#fitting(this.#extent) / this.#fitting(this.#box.slice(2));
    const before = this.zoom;
    this.zoom = clamp(before * factor, least, MOST_ZOOM);
    if (this.zoom === least) this.centreOn(this.#extent.map((side) => side / 2));
    else this.centreOn(about.map((value, axis) => value + ((this.#centre[axis] - value) * before) / this.zoom));
    return this.zoom !== before;
  }

  toScreen(point) {
    const scale = this.scale;
    return point.map((value, axis) => (value - this.#centre[axis]) * scale + this.#size[axis] / 2);
  }

  shows(point) {
    return this.toScreen(point).every((value, axis) => value >= 0 && value <= this.#size[axis]);
  }

  #pointOf(event) {
    const { left, top } = this.element.getBoundingClientRect();
    const pixels = [event.clientX - left, event.clientY - top];
    return pixels.map((value, axis) => (value - this.#size[axis] / 2) / this.scale + this.#centre[axis]);
  }

  redraw() {
    this.#pending ??= requestAnimationFrame(() => this.drawNow());
  }

  drawNow() {
    cancelAnimationFrame(this.#pending);
    this.#pending = null;
    const { width, height } = this.element.getBoundingClientRect();
    if (width && height) this.#size = [width, height];
    [this.canvas.width, this.canvas.height] = this.#size.map((side) => Math.round(side * devicePixelRatio));
    this.overlay.setAttribute("viewBox", `0 0 ${this.#size.join(" ")}`);
    const pen = this.canvas.getContext("2d");
    pen.fillRect(0, 0, this.canvas.width, this.canvas.height); // what is left clear would print white
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(...this.toScreen([0, 0]));
    pen.scale(this.scale, this.scale);
    pen.imageSmoothingEnabled = false;
    this.#owner.draw(pen);
  }

  #turn(event) {
    if (event.timeStamp - lastScroll < SCROLL_PAUSE_MS) return;
    const pixels = event.deltaY * (event.deltaMode ? PIXELS_PER_WHEEL_LINE : 1);
    const pageScrolls = document.documentElement.scrollHeight > innerHeight;
    const zoomed = () => this.zoomBy(ZOOM_PER_WHEEL_PIXEL ** -pixels, this.#pointOf(event));
    if (this.#owner.wheel?.(event)) event.preventDefault();
    else if (pageScrolls && !event.ctrlKey && pixels > 0 && this.zoom <= 1) return;
    else if (zoomed() || event.ctrlKey) event.preventDefault();
  }

  #press(event) {
    if (this.#drag) return;
    const taken = event.button === 0 && !event.shiftKey ? this.#owner.grab?.(this.#pointOf(event), event) : null;
    this.#drag = { taken, last: [event.clientX, event.clientY], moved: false };
    this.element.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const [drag, now] = [this.#drag, [event.clientX, event.clientY]];
    this.#owner.hover?.(this.#pointOf(event));
    if (!drag || (!drag.moved && distance(drag.last, now) < DRAG_PIXELS)) return;
    if (drag.taken) drag.taken.move(this.#pointOf(event));
    else this.panBy([drag.last[0] - now[0], drag.last[1] - now[1]]);
    Object.assign(drag, { last: now, moved: true });
  }

  #release(event) {
    const drag = this.#drag;
    this.#drag = null;
    if (event.type === "pointercancel") drag?.taken?.cancel?.();
    else if (drag?.taken) drag.taken.drop?.(drag.moved);
    else if (drag && !drag.moved && event.button === 0) this.#owner.click?.(this.#pointOf(event));
  }
}
