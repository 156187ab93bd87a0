// A round brush, which paints in the plane that it is dragged over.

// Starts a stroke of `code`, or of 0 to erase, and returns the drag for Viewport. `radius` is in mm.
function stroke(view, painting, plane, start, { code, radius }) {
  const { volume } = view;
  const reach = volume.spacing.map((pitch, axis) => (axis === plane.axis ? 0 : Math.floor(radius / pitch)));
  function dab(point) {
    const centre = plane.voxelAt(point);
    for (const voxel of centre ? volume.around(centre, reach) : []) {
      if (distance(plane.pointOf(voxel), plane.pointOf(centre)) <= radius) painting.layer.codes[painting.layer.place(voxel)] = code;
    }
  }

  // A quick pointer skips voxels, so the line from its last place is filled in.
  let last = start;
  function move(to) {
    const steps = Math.ceil((2 * distance(last, to)) / Math.min(...plane.pitch)) || 1;
    for (let step = 1; step <= steps; step++) dab(last.map((from, side) => from + ((to[side] - from) * step) / steps));
    last = to;
    view.redraw();
  }
  move(start);
  return { move, drop: () => painting.commit(), cancel: () => painting.restore() };
}

function brushOutline(view, plane, radius) {
  const voxel = view.active === plane && view.hovered && plane.voxelAt(view.hovered);
  if (!voxel) return [];
  const [cx, cy] = plane.viewport.toScreen(plane.pointOf(voxel));
  return [svg("circle", { class: "brush", cx, cy, r: Math.max(radius, Math.min(...plane.pitch) / 2) * plane.viewport.scale })];
}
