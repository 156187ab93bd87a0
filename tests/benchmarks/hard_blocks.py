"""Random families of block, each a function of a random generator, for the campaigns on numbering."""

from dataclasses import replace

from petlut_sim.families import FAMILIES, Family


def light_sharing(rng):
    """Two, three or four crystals to a SiPM; half of them behind a readout that bends the flood."""
    side, per_sensor = [(6, 2), (8, 2), (12, 3), (16, 2), (9, 3), (12, 2), (16, 4), (10, 2.5)][
        rng.integers(8)
    ]
    bent = FAMILIES["sipm16"] if rng.random() < 0.5 else FAMILIES["sipm8"]
    return replace(
        bent,
        grid=(side, side),
        crystals_per_sensor=per_sensor,
        light_spread=(0.17, 0.35) if per_sensor == 2 else (0.3, 0.5),
        photons=rng.uniform(1000, 4000),
        counts=int(side**2 * rng.uniform(800, 3000)),
        scatter=rng.uniform(0.15, 0.35),
        dead=int(rng.choice([0, 0, 0, 1, 2])),
        scatter_reach=rng.choice([0.5, 0.65]),
    )


def two_layers(rng):
    side = int(rng.choice([4, 6, 8, 10, 12, 16]))
    family = FAMILIES["layers8"].with_grid(f"{side}x{side}+{side - 1}x{side - 1}")
    return replace(
        family,
        photons=family.photons * rng.uniform(0.6, 1.5),
        counts=int(family.lattice.size * rng.uniform(800, 3000)),
        crowding=rng.uniform(0, 0.5),
        rotation=4,
        dead=int(rng.choice([0, 0, 1, 3])),
    )


def extreme(rng):
    """Every distortion at once, beyond what detectors show, on grids up to three times as long as wide."""
    rows, cols = rng.integers(3, 15, 2).tolist()
    cols = min(max(cols, -(-rows // 3)), 3 * rows)
    return Family(
        (rows, cols),
        photons=max(rows, cols, 5) ** 2 * 10 ** rng.uniform(0.75, 1.6),
        counts=int(rows * cols * 10 ** rng.uniform(2.4, 3.5)),
        span=rng.uniform(0.6, 0.95),
        crowding=rng.uniform(0, 0.7),
        edge_gap=rng.choice([1, 1, 0.6]),
        uneven=rng.uniform(0, 0.25),
        bow=0.22,
        rotation=12,
        shear=8,
        waves=rng.uniform(0, 0.7),
        swirl=rng.uniform(0, 0.7),
        jitter=rng.uniform(0.02, 0.07),
        gain_spread=0.3,
        gradient=0.4,
        scatter=rng.uniform(0.1, 0.4),
        dead=int(rng.integers(0, 2 + rows * cols // 20)),
        hot_bins=int(rng.choice([0, 5])),
        stripes=rng.choice([0, 0.3]),
        overflow=rng.choice([0, 0, 0, 400]),
        comet=rng.choice([0, 0, 0.03]),
        corner_efficiency=rng.choice([1, 1, 0.4]),
    )
