"""Rigid motion of the head between frames: measured, and undone.

The contrast of a dynamic study changes with time, so each frame is registered to its neighbours, from the
last backwards. A move is believed only if it is significant and explains most of what changed.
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
# Short frames are registered together, and the bolus, whose contrast is its own, not at all.
_GROUP_SECONDS = 120.0
_BOLUS_SECONDS = 120.0
_TEMPLATE_MEMORY = 0.7
_ANCHOR_GROUPS = 2
# A move must remove this share of the misfit that it leaves, and this share of all that is not noise.
_LEAST_GAIN = 0.25
_EXPLAINED_SHARE = 0.5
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
    """The study in the pose that the seeds or labels `marks` (0 for none) fit best, and how it moved."""
    frames = study.frames
    still = Motion(np.tile(np.eye(4), (len(frames), 1, 1)), np.zeros(len(frames)))
    groups = _groups(study)
    if len(groups) < 2 or not (subject := _Subject(study)).can_be_followed:
        return study, still
    poses = still.poses.copy()
    for group, pose in zip(groups, _track(subject, groups), strict=True):
        poses[: group.stop] = pose
    if np.array_equal(poses, still.poses):
        return study, still
    poses = poses @ _pose_of_marks(study, poses, marks)
    displacement = np.array([subject.distance(pose, np.eye(4)) for pose in poses])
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

    def distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Between two poses, in radii."""
        apart = _moved(first - second, self._tissue).T * self._study.spacing
        return float(np.sqrt(np.mean(np.sum(apart**2, axis=1)))) / self.radius


def _moved(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    return pose[:3, :3] @ points + pose[:3, 3:]


def _track(subject: _Subject, groups: list[slice]) -> list[np.ndarray]:
    """Each group's pose, relative to the first's.

    Each is held against two templates: its neighbours, which show a jerk whatever the contrast does, and
    the scan's end, which shows a slow drift.
    """
    poses, noises = [np.eye(4)], []
    recent = anchor = subject.template(subject.image(groups[0]), poses[0])
    for count, group in enumerate(progress("Following the head", groups[1:]), 2):
        image, last = subject.image(group), poses[-1]
        trials = [_register(subject, image, template, last) for template in (recent, anchor)]
        noises.append(min(after for *_, after in trials))
        noise = min(noises[-1], float(np.median(noises)))
        believed = [
            pose
            for pose, before, after in sorted(trials, key=lambda trial: trial[1] - trial[2], reverse=True)
            if subject.distance(pose, last) > _LEAST_STEP
            and before - after > _LEAST_GAIN * after
            and before - after > _EXPLAINED_SHARE * (before - noise)
        ]
        poses.append(believed[0] if believed else last)
        aligned = subject.template(image, poses[-1])
        recent = recent + (aligned - recent) * max(1 / count, 1 - _TEMPLATE_MEMORY)
        anchor = recent if count <= _ANCHOR_GROUPS else anchor
    return poses


def _register(
    subject: _Subject, image: np.ndarray, template: np.ndarray, pose: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Gauss-Newton steps from `pose`, with any cubic change of contrast. Also the misfit before and after."""
    template, slopes = template[:, 0], template[:, 1:]
    size = float(np.sqrt(np.mean(template**2))) + 1e-30
    contrasts = np.linalg.qr(np.vander(template / size, 4))[0]
    slopes = slopes - contrasts @ (contrasts.T @ slopes)
    solver = np.linalg.pinv(slopes, _LEAST_SLOPE)
    misfits = []
    for _ in range(_MOST_STEPS):
        values = subject.sample(image, pose)
        values *= size / (np.sqrt(np.mean(values**2)) + 1e-30)
        residual = values - contrasts @ (contrasts.T @ values)
        misfits.append(float(np.mean(residual**2)) / size**2)
        numbers = -solver @ residual
        if np.linalg.norm(numbers) < _SETTLED:
            break
        pose = pose @ subject.step(numbers)
    return pose, misfits[0], misfits[-1]


def _pose_of_marks(study: Study, poses: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Seeds may have been drawn on any frame or on their sum: take the pose in which they agree best."""
    points = np.argwhere(marks)
    points = np.random.default_rng(0).permutation(points)[:_MOST_POINTS].T
    classes = np.unique(marks[*points], return_inverse=True)[1]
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
