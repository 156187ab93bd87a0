// Reads the arrays that report/packing.py writes.
async function inflate(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

// `codes` has a byte for each element, and `values` says what each byte stands for.
async function unpack({ data, low, high }) {
  const values = Float64Array.from({ length: 256 }, (_, code) => {
    const root = low + ((high - low) * code) / 255;
    return root * Math.abs(root);
  });
  return { codes: new Uint8Array(await inflate(data)), values };
}
