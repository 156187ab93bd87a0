"""Names for blocks that never collide, on any disk."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from petlut.calibration.scanner.sources import Source, as_name


def folded(name: str) -> str:
    """Names that fold alike are one file on some disks."""
    return unicodedata.normalize("NFKC", name).casefold()


def possible_names(source: Source) -> Iterator[str]:
    """What a source's block may be called, from the plainest name on."""
    folders = source.path.absolute().parts[1:-1]
    yield source.stem
    yield as_name("-".join([*folders[-1:], source.stem]))
    yield as_name(source.stem + source.path.suffix.replace(".", "-"))
    yield as_name("-".join([*folders[-2:], source.stem]))


def distinct_names(sources: Sequence[Source], taken: Iterable[str] = ()) -> list[str]:
    """A name for each source: its stem, or where that is shared or taken, the stem with its folder, its
    suffix or a number.
    """
    used = set(map(folded, taken))
    rivals = defaultdict(list)
    for index, source in enumerate(sources):
        rivals[folded(source.stem)].append(index)
    names = [""] * len(sources)
    # Sources that can have their own stem choose first, so that no made-up name takes it from them.
    for stem, group in sorted(rivals.items(), key=lambda item: len(item[1]) > 1 or item[0] in used):
        numbers = (n for n in itertools.count(1) if f"{stem}-{n}" not in used)
        numbered = [f"{sources[index].stem}-{next(numbers)}" for index in group]
        for choice in [*zip(*(possible_names(sources[index]) for index in group), strict=True), numbered]:
            if len(set(map(folded, choice)) - used) == len(group):
                break
        for index, name in zip(group, choice, strict=True):
            names[index] = name
            used.add(folded(name))
    return names
