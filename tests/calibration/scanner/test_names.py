from pathlib import Path

import pytest
from hypothesis import given
from hypothesis.strategies import lists, sampled_from, tuples

from petlut.calibration.scanner.names import distinct_names, folded
from petlut.calibration.scanner.sources import Source

STEMS = sampled_from(["x", "X", "a-x", "x-1", "x-2", "x-npy", "\xe9", "e\u0301"])


def sources(paths):
    return [Source(Path(path), Path(path).stem, ValueError()) for path in paths]


@given(lists(tuples(sampled_from(["a", "A", "b/a"]), STEMS, sampled_from(["npy", "raw"]))), lists(STEMS))
def test_names_differ_on_any_disk_and_a_free_stem_is_kept(parts, taken):
    found = sources("{}/{}.{}".format(*part) for part in parts)
    names = distinct_names(found, taken)
    assert len(set(map(folded, names)) - set(map(folded, taken))) == len(found)
    claims = [*(folded(source.stem) for source in found), *map(folded, taken)]
    for source, name in zip(found, names, strict=True):
        assert name == source.stem or claims.count(folded(source.stem)) > 1


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a/x.npy", "b/x.npy"], ["a-x", "b-x"]),
        (["a/x.npy", "a/x.raw"], ["x-npy", "x-raw"]),
        (["p/a/x.npy", "q/a/x.npy"], ["p-a-x", "q-a-x"]),
        (["a/x.npy", "a/X.npy"], ["x-1", "X-2"]),
    ],
)
def test_a_shared_stem_gains_what_tells_its_files_apart(paths, names):
    assert distinct_names(sources(paths)) == names
