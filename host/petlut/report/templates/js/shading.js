// Turns bytes into pixels. A palette has one pixel, as ImageData stores it, for each byte.
const channels = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
const pixel = ([red, green, blue], alpha = 1) => (((255 * alpha) << 24) | (blue << 16) | (green << 8) | red) >>> 0;

// The colour at `share` of the way through `stops`.
function along(stops, share) {
  const place = clamp(share, 0, 1) * (stops.length - 1);
  const first = Math.min(Math.floor(place), stops.length - 2);
  const [from, to] = [stops[first], stops[first + 1]].map(channels);
  return from.map((start, i) => Math.round(start + (to[i] - start) * (place - first)));
}

// A canvas of `width` by `height` pixels, each the palette's entry for `codeAt(x, y)`.
function shaded(width, height, palette, codeAt, canvas = html("canvas")) {
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let y = 0, at = 0; y < height; y++) for (let x = 0; x < width; x++) pixels[at++] = palette[codeAt(x, y)];
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
