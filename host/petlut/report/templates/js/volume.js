// A dynamic image, from report/volume.py. A voxel is [i, j, k] in the image's own order.

// Bytes over the image's voxels, or over bins of them.
class Layer {
  constructor(shape, codes, values = null, bins = [1, 1, 1]) {
    Object.assign(this, { codes, values });
    let stride = 1;
    // For each axis, what each of its voxels adds to the place in `codes`.
    this.offsets = shape.map((size, axis) => {
      const offsets = Uint32Array.from({ length: size }, (_, at) => Math.floor(at / bins[axis]) * stride);
      stride *= Math.ceil(size / bins[axis]);
      return offsets;
    });
  }

  place([i, j, k]) {
    return this.offsets[0][i] + this.offsets[1][j] + this.offsets[2][k];
  }

  code(voxel) {
    return this.codes[this.place(voxel)];
  }

  value(voxel) {
    return this.values[this.code(voxel)];
  }
}

class Volume {
  frames = [];

  // The mean image is there on return, and the frames when `loaded` settles.
  static async of({ mean, frames, ...facts }) {
    const volume = Object.assign(new Volume(), facts);
    volume.mean = await volume.map(mean);
    volume.middles = facts.minutes.map(([start, end]) => (start + end) / 2);
    volume.loaded = (async () => {
      const layers = [];
      for (const frame of frames) layers.push(await volume.map(frame, facts.bins));
      volume.frames = layers;
    })();
    return volume;
  }

  async map(packed, bins) {
    const { codes, values } = await unpack(packed);
    return new Layer(this.shape, codes, values, bins);
  }

  async classes(text) {
    return new Layer(this.shape, new Uint8Array(await inflate(text)));
  }

  // The voxels within `reach[axis]` of one.
  *around(voxel, reach) {
    const [low, high] = [-1, 1].map((side) => voxel.map((at, axis) => clamp(at + side * reach[axis], 0, this.shape[axis] - 1)));
    for (let k = low[2]; k <= high[2]; k++)
      for (let j = low[1]; j <= high[1]; j++) for (let i = low[0]; i <= high[0]; i++) yield [i, j, k];
  }

  voxelAt(place) {
    const [across, down] = this.shape;
    return [place % across, Math.floor(place / across) % down, Math.floor(place / (across * down))];
  }

  curve(voxels) {
    const places = voxels.map((voxel) => this.frames[0]?.place(voxel));
    return this.frames.map(({ codes, values }) => places.reduce((sum, place) => sum + values[codes[place]], 0) / places.length);
  }
}
