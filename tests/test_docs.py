"""The manual's `sh` and `python` blocks run, page by page, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import petlut

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(page):
    return re.findall(
        r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def follow(page, folder):
    """Run the blocks in order; Python blocks in a row share one interpreter."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    steps = []
    for language, code in blocks(page):
        if steps and language == steps[-1][0] == "python":
            steps[-1][1] += code
        else:
            steps.append([language, code])
    for language, code in steps:
        command = [*INTERPRETERS[language], code]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, _, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", page.read_text(encoding="utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_manual_lists_every_public_name():
    listed = set(re.findall(r"`(petlut\.[\w.]+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    public = {f"{module.__name__}.{name}" for module in (petlut, petlut.dpet) for name in module.__all__}
    assert listed == public - {"petlut.dpet"}


def test_the_architecture_names_files_that_exist():
    sources = [
        path.as_posix() for folder in ("host", "fpga", "sim") for path in ROOT.glob(f"{folder}/**/*.py")
    ]
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in sources)] == []


def test_the_reference_tables_regenerate(tmp_path):
    follow(ROOT / "firmware_tables" / "README.md", tmp_path)
    assert len(list(tmp_path.glob("*.plut"))) == len(list(ROOT.glob("firmware_tables/*.plut"))) == 3
    for path in tmp_path.glob("*.plut"):
        made, kept = petlut.load_table(path), petlut.load_table(ROOT / "firmware_tables" / path.name)
        assert kept.status == "ok"
        assert np.count_nonzero(made.table != kept.table) <= 20
        assert made.energy.photopeak == pytest.approx(kept.energy.photopeak, rel=1e-3)
