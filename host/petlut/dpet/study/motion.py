"""Rigid motion of the head between frames: measured, and undone.

The contrast of a dynamic study changes with time, so each frame is registered to its neighbours, from the
last backwards. A move is believed only if it is significant and explains most of what changed. A slow drift
hides between neighbours, and is sought in the whole scan's trend.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petlut.dpet.study.dynamic_image import Study, require_memory
from petlut.dpet.study.grids import coarsened, nearest_known
from petlut.formats.text.delimited import write_table
from petlut.support.files import PathLike
from petlut.support.progress import progress

# Lengths are shares of the subject's radius, which is about 65 mm for a head.
_COARSE_VOXEL = 0.055
_SMOOTHING = 0.045
_LEAST_STEP = 0.008
_SETTLED = 0.0005
_LARGE = 0.15
# A head that never moves further than the lesser of these loses more to interpolation than it gains.
_LEAST_MOVE_VOXELS, _LEAST_MOVE_MM = 0.25, 0.75
# Short frames are registered together, and the bolus, whose contrast is its own, not at all.
_GROUP_SECONDS = 120.0
_BOLUS_SECONDS = 120.0
_TEMPLATE_MEMORY = 0.7
_ANCHOR_GROUPS = 2
# A move must remove this share of the misfit that it leaves, and this share of all that is not noise.
_LEAST_GAIN = 0.25
_EXPLAINED_SHARE = 0.5
# A drift must explain this share of a trend over the scan. In a head that is still, it explains under 0.05.
_DRIFT_SHARE = 0.12
_TREND_DEGREE = 2
_DRIFT_ROUNDS = 2
# A head that stays in more poses than this is taken to move between them too.
_MOST_STAYS = 2
# Realigning is undone if it adds this much to what so many patterns leave, beyond interpolation's error.
_MOST_ADDED, _COMPARTMENTS, _INTERPOLATION_SHARE = 1.05, (2, 3), 0.002
# A move that changes the image this little, beside the plainest move, is not sought: a ball has no turn.
_LEAST_SLOPE = 0.15
_SUBJECT_SHARE = 0.2
_LEAST_SIGMA = 0.7
_FEWEST_VOXELS_ALONG = 10
_MOST_POINTS = 12_000
_MOST_STEPS = 25


@dataclass(frozen=True, eq=False)
class Motion:
    poses: np.ndarray
    """[frame, 4, 4]: from a voxel in the pose of the seeds or labels to its place in each frame."""
    displacement: np.ndarray
    """[frame]: how far the tissue is from that pose, in mm, as a root mean square."""
    corrected: bool = False
    large: bool = False

    def notes(self) -> list[str]:
        if not (moved := np.count_nonzero(self.displacement)):
            return []
        outcome = "were realigned" if self.corrected else "were left as they are"
        return [f"The head moved by up to {self.displacement.max():.1f} mm, and {moved} frames {outcome}."]

    def flags(self) -> list[str]:
        """Realigning cannot mend a large move, after which the attenuation correction was wrong."""
        doubtful = self.large or (self.displacement.any() and not self.corrected)
        return [f"head moved {self.displacement.max():.1f} mm"] if doubtful else []

    def save(self, path: PathLike, study: Study) -> None:
        times = np.array([study.frames.start, study.frames.end]) + study.scan.injection
        rows = np.vstack([times, self.displacement.round(2)]).T
        write_table(path, ["frame_start", "frame_end", "displacement_mm"], rows)


def realigned(study: Study, marks: np.ndarray, correct: bool = True) -> tuple[Study, Motion]:
    """The study in the pose that the seeds or labels `marks` (0 for none) fit best, and how it moved.

    The marks may cut each of the image's voxels into equal parts.
    """
    frames = study.frames
    still = Motion(np.tile(np.eye(4), (len(frames), 1, 1)), np.zeros(len(frames)))
    groups = _groups(study)
    if len(groups) < 2 or not (subject := _Subject(study)).can_be_followed:
        return study, still
    poses = still.poses.copy()
    for group, pose in zip(groups, _follow(study, subject, groups), strict=True):
        poses[: group.stop] = pose
    if np.array_equal(poses, still.poses):
        return study, still
    poses = poses @ _pose_of_marks(study, poses, marks)
    displacement = np.array([subject.distance(pose, np.eye(4)) for pose in poses])
    voxel = float(np.cbrt(np.prod(study.spacing)))
    if displacement.max() * subject.radius < min(_LEAST_MOVE_VOXELS * voxel, _LEAST_MOVE_MM):
        return study, still
    displacement[displacement < _SETTLED] = 0
    motion = Motion(poses, displacement * subject.radius, correct, bool(displacement.max() > _LARGE))
    return _resampled(study, motion) if correct else study, motion


def _groups(study: Study) -> list[slice]:
    """Runs of frames that last long enough to register, the last first."""
    frames, groups, stop = study.frames, [], len(study.frames)
    for start in reversed(range(len(frames))):
        if frames.start[start] >= _BOLUS_SECONDS and frames.duration[start:stop].sum() >= _GROUP_SECONDS:
            groups.append(slice(start, stop))
            stop = start
    return groups


class _Subject:
    """Points in and around the tissue, at which coarse, smooth frames are compared."""

    def __init__(self, study: Study) -> None:
        self._study = study
        long = np.array(study.shape) > 1
        late = study.data @ (study.frames.duration * (study.frames.start >= _BOLUS_SECONDS)).astype(
            np.float32
        )
        late = coarsened(late, 2)
        typical = np.average(late, weights=np.maximum(late, 0) ** 0.5 + 1e-30)
        tissue = (np.argwhere(late > 2 * _SUBJECT_SHARE * typical) * 2 + 0.5) * long
        self.can_be_followed = len(tissue) > _FEWEST_VOXELS_ALONG
        if not self.can_be_followed:
            return
        self._middle = tissue.mean(axis=0)
        self._tissue = tissue[:: len(tissue) // _MOST_POINTS + 1].T
        self.radius = float(np.sqrt(np.mean(np.sum(((tissue - self._middle) * study.spacing) ** 2, axis=1))))
        self._factors = (
            np.maximum(np.round(_COARSE_VOXEL * self.radius / study.spacing), 1).astype(int) ** long
        )
        self._sigmas = np.maximum(_SMOOTHING * self.radius / (study.spacing * self._factors), _LEAST_SIGMA)

        image = self.image(slice(None))
        self._free = np.array(image.shape) >= _FEWEST_VOXELS_ALONG
        near = ndimage.maximum_filter(image > _SUBJECT_SHARE * image[image >= image.mean()].mean(), 3)
        # Tissue may enter or leave at the image's faces.
        near &= ndimage.minimum_filter(np.ones_like(near), 1 + 4 * self._free, mode="constant")
        points = np.argwhere(near)
        points = np.random.default_rng(0).permutation(points)[:_MOST_POINTS]
        self.points = (points * self._factors + (self._factors - 1) / 2).T
        self.can_be_followed = self._free.sum() >= 2 and len(points) > _FEWEST_VOXELS_ALONG**2

    def image(self, group: slice) -> np.ndarray:
        durations = self._study.frames.duration[group]
        mean = self._study.data[..., group] @ (durations / durations.sum()).astype(np.float32)
        return ndimage.gaussian_filter(coarsened(mean, self._factors), self._sigmas)

    def sample(self, image: np.ndarray, pose: np.ndarray) -> np.ndarray:
        """The values at the points, of an image whose head is in `pose`."""
        places = (_moved(pose, self.points).T - (self._factors - 1) / 2) / self._factors
        return ndimage.map_coordinates(image, places.T, float, order=1, mode="nearest")

    def template(self, image: np.ndarray, pose: np.ndarray) -> np.ndarray:
        """[point, 7]: the values, and how they change with each number of a `step`."""
        along = np.zeros((self.points.shape[1], 3))
        for axis in np.flatnonzero(self._free).tolist():
            size = self._factors[axis] * self._study.spacing[axis] / self.radius
            along[:, axis] = self.sample(np.gradient(image, size, axis=axis), pose)
        arms = (self.points.T - self._middle) * self._study.spacing / self.radius
        turning = np.cross(arms, along) * (self._free.sum() - self._free == 2)
        return np.column_stack([self.sample(image, pose), along, turning])

    def step(self, numbers: np.ndarray) -> np.ndarray:
        """The pose for a shift, in radii, and a rotation vector."""
        pose, spacing = np.eye(4), self._study.spacing
        pose[:3, :3] = Rotation.from_rotvec(numbers[3:]).as_matrix() * spacing / spacing[:, None]
        pose[:3, 3] = self._middle - pose[:3, :3] @ self._middle + numbers[:3] * self.radius / spacing
        return pose

    def moves_whole(self, before: np.ndarray, after: np.ndarray) -> bool:
        """Whether the residuals fall in every half of the subject, as they do not for a growing lesion."""
        sides = self.points[self._free] > np.median(self.points[self._free], axis=1, keepdims=True)
        return bool(np.all(np.vstack([sides, ~sides]) @ (before**2 - after**2) > 0))

    def distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Between two poses, in radii."""
        apart = _moved(first - second, self._tissue).T * self._study.spacing
        return float(np.sqrt(np.mean(np.sum(apart**2, axis=1)))) / self.radius


def _moved(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    return pose[:3, :3] @ points + pose[:3, 3:]


class _Template:
    """An image to register others to, with any cubic change of contrast."""

    def __init__(self, subject: _Subject, columns: np.ndarray) -> None:
        self._subject = subject
        self._size = float(np.sqrt(np.mean(columns[:, 0] ** 2))) + 1e-30
        self._contrasts = np.linalg.qr(np.vander(columns[:, 0] / self._size, 4))[0]
        self.slopes = self._beyond_contrast(columns[:, 1:]) / self._size
        self.solver = np.linalg.pinv(self.slopes, _LEAST_SLOPE)

    def _beyond_contrast(self, values: np.ndarray) -> np.ndarray:
        return values - self._contrasts @ (self._contrasts.T @ values)

    def residual(self, image: np.ndarray, pose: np.ndarray) -> np.ndarray:
        values = self._subject.sample(image, pose)
        return self._beyond_contrast(values / (np.sqrt(np.mean(values**2)) + 1e-30))

    def register(self, image: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Gauss-Newton steps from `pose`. Also the misfit before and after."""
        first = residual = self.residual(image, pose)
        for _ in range(_MOST_STEPS):
            numbers = -self.solver @ residual
            if np.linalg.norm(numbers) < _SETTLED:
                break
            pose = pose @ self._subject.step(numbers)
            residual = self.residual(image, pose)
        return pose, float(np.mean(first**2)), float(np.mean(residual**2))


def _follow(study: Study, subject: _Subject, groups: list[slice]) -> list[np.ndarray]:
    """Each group's pose: in steps, or each its own if the head drifts between the steps."""
    images = [subject.image(group) for group in progress("Following the head", groups)]
    poses = _steps(subject, images)
    frames = study.frames
    times = np.array([np.average(frames.mid[group], weights=frames.duration[group]) for group in groups])
    weights = np.array([frames.duration[group].sum() for group in groups])

    def mean_template() -> _Template:
        each = [subject.template(image, pose) for image, pose in zip(images, poses, strict=True)]
        return _Template(subject, np.average(each, axis=0, weights=weights))

    template = mean_template()
    residuals = np.array([template.residual(image, pose) for image, pose in zip(images, poses, strict=True)])
    distinct, stay = np.unique(poses, axis=0, return_inverse=True)
    courses = _courses(times, weights, np.zeros(len(times), int))
    if len(distinct) > 1:
        courses += _courses(times, weights, stay.ravel())
    if len(distinct) > _MOST_STAYS or any(
        _drifts(subject, template, (weights * course) @ residuals, np.ptp(course)) for course in courses
    ):
        for _ in range(_DRIFT_ROUNDS):
            poses = [template.register(image, pose)[0] for image, pose in zip(images, poses, strict=True)]
            template = mean_template()
    still = [np.eye(4)] * len(poses)
    if np.array_equal(poses, still):
        return still
    before, after = (np.array(list(map(subject.sample, images, each))) for each in (still, poses))
    return still if _complicates(before, after, weights) else poses


def _complicates(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> bool:
    """Whether realigning the values [group, point] adds patterns to them.

    A still subject of a few compartments shows only that many patterns, however their contrast changes.
    """
    scale = np.sqrt(weights / (np.mean(before**2, axis=1) + 1e-30))[:, None]
    was, now = (np.linalg.svd(each * scale, compute_uv=False) ** 2 for each in (before, after))
    change = np.sum(((after - before) * scale) ** 2)
    return any(
        now[count:].sum() > _MOST_ADDED * was[count:].sum() + _INTERPOLATION_SHARE * change
        for count in _COMPARTMENTS
    )


def _steps(subject: _Subject, images: list[np.ndarray]) -> list[np.ndarray]:
    """Each image's pose, relative to the first's.

    Each is held against two templates: its neighbours, which show a jerk whatever the contrast does, and
    the scan's end, which shows small moves that add up.
    """
    poses, noises = [np.eye(4)], []
    recent = anchor = subject.template(images[0], poses[0])
    for count, image in enumerate(images[1:], 2):
        last = poses[-1]
        trials = [_Template(subject, columns).register(image, last) for columns in (recent, anchor)]
        noises.append(min(after for *_, after in trials))
        noise = min(noises[-1], float(np.median(noises)))
        believed = [
            pose
            for pose, before, after in sorted(trials, key=lambda trial: trial[2] - trial[1])
            if subject.distance(pose, last) > _LEAST_STEP
            and before - after > _LEAST_GAIN * after
            and before - after > _EXPLAINED_SHARE * (before - noise)
        ]
        found = believed[0] if believed else last
        # A head that comes back is in the pose that it had.
        poses.append(next((pose for pose in poses if subject.distance(pose, found) < _LEAST_STEP), found))
        aligned = subject.template(image, poses[-1])
        recent = recent + (aligned - recent) * max(1 / count, 1 - _TEMPLATE_MEMORY)
        anchor = recent if count <= _ANCHOR_GROUPS else anchor
    return poses


def _courses(times: np.ndarray, weights: np.ndarray, stay: np.ndarray) -> list[np.ndarray]:
    """A linear and a quadratic course in time, orthonormal under `weights`, with mean 0 in each `stay`."""
    root = np.sqrt(weights)[:, None]
    stays = stay[:, None] == np.arange(stay.max() + 1)
    powers = (times / times.max())[:, None] ** np.arange(1, _TREND_DEGREE + 1)
    return list((np.linalg.qr(root * np.hstack([stays, powers]))[0] / root).T[stays.shape[1] :])


def _drifts(subject: _Subject, template: _Template, trend: np.ndarray, span: float) -> bool:
    """Whether a move explains the residuals' `trend` along a course in time that has this `span`."""
    numbers = -template.solver @ trend
    left = trend + template.slopes @ numbers
    return (
        bool(left @ left < (1 - _DRIFT_SHARE) * (trend @ trend))
        and subject.distance(subject.step(numbers * span), np.eye(4)) > _LEAST_STEP
        and subject.moves_whole(trend, left)
    )


def _pose_of_marks(study: Study, poses: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Seeds may have been drawn on any frame or on their sum: take the pose in which they agree best."""
    marked = np.flatnonzero(marks)
    chosen = np.random.default_rng(0).choice(marked, min(len(marked), _MOST_POINTS), replace=False)
    places = np.array(np.unravel_index(chosen, marks.shape))
    classes = np.unique(marks[*places], return_inverse=True)[1]
    points = (places + 0.5) / np.divide(marks.shape, study.shape)[:, None] - 0.5
    distinct, which = np.unique(poses, axis=0, return_inverse=True)
    durations = study.frames.duration * (which.ravel() == np.arange(len(distinct))[:, None])
    sums = [study.data @ each.astype(np.float32) for each in durations]
    mean = np.average(distinct, axis=0, weights=durations.sum(axis=1))

    def disagreement(candidate: np.ndarray) -> float:
        values = sum(
            ndimage.map_coordinates(image, _moved(pose @ candidate, points), float, order=1, mode="nearest")
            for image, pose in zip(sums, distinct, strict=True)
        )
        means = np.bincount(classes, values) / np.bincount(classes)
        return float(np.var(values - means[classes]) / (np.var(values) + 1e-300))

    return min(np.linalg.inv([*distinct, mean]), key=disagreement)


def _resampled(study: Study, motion: Motion) -> Study:
    # Only a study that moved pays for loading numba.
    from petlut.dpet.study.resampling import resample

    require_memory(study.data.nbytes, "Realigning the frames")
    data = study.data.copy(order="F")
    holes = ~study.valid & ~data.any(axis=3)
    known = nearest_known(holes) if holes.any() else ()
    for frame in progress("Realigning", np.flatnonzero(motion.displacement), unit="frame"):
        source = np.asfortranarray(study.data[..., frame][known])
        resample(source.T, motion.poses[frame], data[..., frame].T)
    data[holes] = 0
    return replace(study, data=data)
