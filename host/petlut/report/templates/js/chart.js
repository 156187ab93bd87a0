// A small chart of curves, as SVG.
const CHART = { width: 400, height: 150, left: 52, right: 12, top: 24, bottom: 34 };

// Round values within a range, about five of them.
function ticks(low, high) {
  const rough = (high - low) / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((size) => size * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step || 0);
}

// Each of `series` is {x, y, kind, colour}, where the kind is "line", "area" or "points"; a y that is not a
// number is left out. Each of `bands` is {from, to}, and each of `rules` is {at, label}, along x.
function chart({ series, bands = [], rules = [], xLabel, yLabel }) {
  const { width, height, left, right, top, bottom } = CHART;
  const all = (axis) => series.flatMap((each) => [...each[axis]]).filter(Number.isFinite);
  const xs = [Math.min(0, ...all("x")), Math.max(...all("x"), ...bands.map((band) => band.to))];
  const ys = [Math.min(0, ...all("y")), 1.05 * Math.max(0, ...all("y")) || 1];
  const across = (x) => ((width * (x - xs[0])) / (xs[1] - xs[0])).toFixed(1);
  const up = (y) => ((height * (ys[1] - y)) / (ys[1] - ys[0])).toFixed(1);
  const text = (x, y, words, anchor = "middle") => svg("text", { x, y, "text-anchor": anchor }, words);

  function drawn({ x, y, kind, colour }) {
    const points = [...x].flatMap((at, i) => (Number.isFinite(y[i]) ? [[across(at), up(y[i])]] : []));
    const attributes = { class: kind, ...(colour && { style: `color: ${colour}` }) };
    if (kind === "points") return svg("g", attributes, ...points.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.8 })));
    if (kind === "area") points.push([across(x.at(-1)), up(0)], [across(x[0]), up(0)]);
    return svg("polyline", { ...attributes, points: points.join(" ") });
  }

  const viewBox = [-left, -top, left + width + right, top + height + bottom].join(" ");
  return svg(
    "svg",
    { class: "chart", viewBox, role: "img", "aria-label": `${yLabel} against ${xLabel}` },
    ...bands.map(({ from, to }) => svg("rect", { class: "band", x: across(from), width: across(to) - across(from), height })),
    ...ticks(...ys).flatMap((y) => [svg("line", { x2: width, y1: up(y), y2: up(y) }), text(-6, +up(y) + 4, figure(y), "end")]),
    ...ticks(...xs).map((x) => text(across(x), height + 15, figure(x))),
    ...series.map(drawn),
    ...rules.flatMap(({ at, label }) => [
      svg("line", { class: "rule", x1: across(at), x2: across(at), y2: height }),
      text(across(at), -5, label),
    ]),
    text(width / 2, height + 30, xLabel),
    text(-left, -12, yLabel, "start"),
  );
}
