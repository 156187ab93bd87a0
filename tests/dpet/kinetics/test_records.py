import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from petlut import dpet
from petlut.dpet.kinetics import graphical
from petlut.dpet.models import MODELS, Input, Quantity
from petlut.formats.text.delimited import read_table


def test_help_lists_every_model_and_imports_no_numerical_library():
    script = (
        "import atexit, sys; from petlut.cli.main import main;"
        "atexit.register(lambda: print('loaded', {'numpy', 'numba', 'scipy'} & set(sys.modules)));"
        "main(['fit', '--help'])"
    )
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert said.endswith("loaded set()\n") and all(f"{name}:" in "".join(said.split()) for name in MODELS)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_model_gives_the_quantities_of_its_record(subject, model):
    source = {"blood": subject.blood_table()} if model.input is Input.BLOOD else {"reference": "white"}
    table = dpet.fit(subject.tacs(), model=model.name, **source).parameters
    assert list(table.fits.values) == list(table.fits.errors) == [each.name for each in model.quantities]
    assert np.isfinite([table["cortex"][name] for name in model.units]).all()
    assert table.summary().split()[1] == model.outcomes[0].name


def test_a_new_reference_model_needs_only_its_record_and_its_fitter(subject, cli, monkeypatch):
    def ratio(model, curves, frames, reference):
        value = curves[:, -1] / reference[-1]
        used, fitted = np.arange(len(frames)) == len(frames) - 1, np.outer(value, reference)
        return dpet.Fits(model.name, {"SUVR": value}, {"SUVR": 0.01 * value}, fitted, used, 0 * value, [])

    monkeypatch.setattr(graphical, "ratio", ratio, raising=False)
    new = {"name": "suvr", "parameters": (), "outcomes": (Quantity("SUVR"),), "fitter": "graphical:ratio"}
    monkeypatch.setitem(MODELS, "suvr", replace(MODELS["srtm"], **new))
    output = subject.folder / "fit.tsv"
    assert cli("fit", subject.tacs(), "--model", "suvr", "--reference", "white", "-o", output).status == 0
    cortex, white = subject.curves()[:, -1]
    assert read_table(output).numbers("SUVR", missing=True)[0] == pytest.approx(cortex / white)
    assert "R1" not in read_table(output)
