"""Combined regions, shortened scans, the record that reproduces a result, and whole folders."""

import hashlib
import json
import shlex
import shutil
from dataclasses import replace
from importlib import metadata

import numpy as np
import pytest

from petlut import InputError, dpet
from petlut.dpet.parameters import tabulate
from petlut.dpet.study.tacs import Doubts
from petlut.formats.text.delimited import read_table

LOGAN = ("--model", "logan")


@pytest.fixture
def halves(subject):
    """A table whose two white regions, three parts to one, make up the subject's white matter."""
    white = subject.curves()[1]
    columns = {"white-L": 0.8 * white, "white-R": 1.6 * white}
    volumes = {"name": ["cortex", "White-L", "white-R"], "volume-mm3": [500, 3000, 1000]}
    subject.table("sub-01/anat/sub-01_seg-gtm_morph.tsv", volumes)
    return subject.tacs("sub-01/pet/sub-01_seg-gtm_tacs.tsv", **columns)


@pytest.mark.parametrize(
    "reference",
    [
        ["--reference", "white-L", "--reference", "white-R"],
        ["--reference", "white-l+white-r"],
        ["--reference", "white-*"],
        ["--combine", "both=white-*", "--reference", "both"],
    ],
)
def test_several_references_are_combined_by_volume(subject, halves, cli, reference):
    output = subject.folder / "fit.tsv"
    assert cli("fit", halves, "--model", "logan-ref", *reference, "-o", output).status == 0
    table, expected = read_table(output), dpet.fit(halves, model="logan-ref", reference="white")
    assert table.numbers("DVR")[[0, 2, 3]] == pytest.approx([expected["cortex"]["DVR"], 0.8, 1.6])
    assert len(table) == 5 and table.text("flags")[-1] == "reference region"


def test_regions_of_unknown_volume_are_not_combined_by_a_guess(subject, halves):
    tacs, options = (
        shutil.copy(halves, subject.folder / "t.tsv"),
        {"model": "logan-ref", "reference": "white"},
    )
    with pytest.raises(InputError, match="--volumes"):
        dpet.fit(tacs, combine={"both": "white-*"}, **options)
    assert dpet.fit(tacs, combine={"both": "white-*"}, volumes="equal", **options)["both"][
        "DVR"
    ] == pytest.approx(1.2)
    with pytest.raises(InputError, match="no other region has"):
        dpet.fit(tacs, combine={"Cortex": "white-*"}, volumes="equal", **options)


def test_combinations_that_would_be_wrong_are_refused(subject, halves, cli):
    def refusal(tacs, *options):
        done = cli(
            "fit",
            tacs,
            "--model",
            "logan-ref",
            "--reference",
            "white",
            *options,
            "-o",
            subject.folder / "o.tsv",
        )
        assert done.status == 2
        return done.err

    assert "two regions" in refusal(halves, "--combine", "a=white-*", "--combine", "a=cortex")
    twice = subject.table("twice.tsv", {"name": ["white-L", "white-l"], "volume": [1, 2]})
    assert "one volume" in refusal(halves, "--combine", "a=white-*", "--volumes", twice)
    sizes = subject.table("sizes.tsv", {"name": ["cortex", "vessel"], "volume": [1, 2]})
    empty = subject.tacs(vessel=np.full(len(subject.frames), np.nan))
    assert "has no data" in refusal(empty, "--combine", "a=cortex+vessel", "--volumes", sizes)
    assert "one scan" in refusal(subject.folder, "--maps", subject.folder)


def test_an_images_regions_are_combined_by_their_voxels_and_its_curves_keep_the_volumes(subject):
    subject.labels[3:, 1:, 1] = 0
    subject.labels[:2, :4, 1:3] = 0
    combine, mixed = {"brain": [3, "white"]}, np.array([8, 24]) @ subject.curves() / 32
    expected = dpet.fit_curves(mixed, subject.frames, "logan", blood=subject.blood).values["VT"][0]
    result = subject.fit(model="logan", combine=combine)
    assert result["brain"]["VT"] == pytest.approx(expected, rel=1e-5) and result["brain"]["index"] is None
    dpet.write_tacs(subject.folder / "t.tsv", result.tacs)
    again = dpet.fit(
        subject.folder / "t.tsv", model="logan", blood=subject.blood_table(), combine={"brain": "*"}
    )
    assert again["brain"]["VT"] == pytest.approx(expected, rel=1e-5)


def test_doubts_about_curves_reach_the_rows_and_survive_in_a_table_of_curves(subject):
    tacs = dpet.read_tacs(subject.tacs())
    doubts = Doubts([tacs.curves * [[1.12], [1]]], np.array([0.03, 0.04]), [[], ["thin"]])
    dpet.write_tacs(subject.folder / "t.tsv", replace(tacs, doubts=doubts))
    first = tabulate(tacs, "logan-ref", reference="white", doubts=doubts)["cortex"]
    again = dpet.fit(subject.folder / "t.tsv", model="logan-ref", reference="white")["cortex"]
    for row in (first, again):
        assert (
            row["DVR_se"] / row["DVR"] == pytest.approx(0.13, rel=0.05) and row["flags"] == "reference: thin"
        )
    table = subject.folder / "t.tsv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="describes other frames"):
        dpet.read_tacs(table)


@pytest.mark.parametrize("kind", ["image", "table"])
def test_end_leaves_out_the_later_frames_and_needs_no_blood_for_them(subject, kind):
    curves = subject.curves()
    curves[:, subject.frames.end > 2700] *= 3
    kept = np.where(subject.time <= 2700, subject.plasma, np.nan)
    blood = subject.blood_table(plasma_radioactivity=kept, whole_blood_radioactivity=0.8 * kept)
    source = subject.pet(curves) if kind == "image" else subject.tacs(cortex=curves[0], white=curves[1])
    options = {
        "model": "2tcm",
        "blood": blood,
        "delay": 0,
        "labels": subject.dseg() if kind == "image" else None,
    }
    result = dpet.fit(source, end=2800, **options)
    assert subject.recovered(result) and result.tacs.scan.frames.end[-1] == 2700
    assert "short of the 7200 s" in " ".join(dpet.read_tacs(subject.tacs(), end=7200).scan.assumptions)
    with pytest.raises(InputError, match="--end is in seconds"):
        dpet.fit(source, end=1.5, **options)


def test_aic_counts_the_parameters_and_prefers_the_true_model(subject):
    curve = dpet.tissue_curve(subject.frames, subject.blood, K1=0.3, k2=0.1, vB=0.05)
    curves = curve + np.random.default_rng(0).normal(size=(40, 38)) * 500 / np.sqrt(subject.frames.weights)
    one, two = (
        dpet.fit_curves(curves, subject.frames, m, blood=subject.blood, delay=0) for m in ("1tcm", "2tcm")
    )
    squares = (curves - one.fitted) ** 2 @ subject.frames.weights
    assert one.aic == pytest.approx(38 * np.log(squares / 38) + 6) and np.mean(one.aic < two.aic) > 0.8


def test_the_sidecars_command_reproduces_the_table_from_anywhere(subject, cli, monkeypatch):
    monkeypatch.chdir(subject.folder)
    pet, labels, blood = (path.name for path in (subject.pet(), subject.dseg(), subject.blood_table()))
    options = [
        "--delay=-3",
        "--vb",
        0,
        "--end",
        4000,
        "--combine",
        "it's all=3+7",
        "--fwhm",
        "1,1,2",
        "--blood-as-given",
    ]
    outputs = ["-o", "out/fit.tsv", "--tacs", "out/tacs.tsv", "--maps", "out"]
    assert cli("fit", pet, "--labels", labels, "--blood", blood, *LOGAN, *options, *outputs).status == 0
    monkeypatch.chdir("out")
    sidecars = [json.loads(path.read_text()) for path in sorted(subject.folder.glob("out/*.json"))]
    record = sidecars[0]
    assert len(sidecars) == 6 and all(each["Inputs"] == record["Inputs"] for each in sidecars)
    inputs = [file for file in subject.folder.iterdir() if file.is_file()]
    digests = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in inputs}
    assert {each["Path"]: each["SHA256"] for each in record["Inputs"]} == digests
    assert record["SoftwareVersion"] == metadata.version("petlut")
    assert cli(*shlex.split(record["CommandLine"])[1:], "-o", "again.tsv").status == 0
    dpet.fit(**record["Settings"]).parameters.save("python.tsv")
    assert (
        len({(subject.folder / "out" / name).read_text() for name in ("fit.tsv", "again.tsv", "python.tsv")})
        == 1
    )


def test_a_failed_run_leaves_the_earlier_results_together(subject, cli):
    output, files = subject.folder / "fit.tsv", (subject.tacs(), "--blood", subject.blood_table())
    cli("fit", *files, *LOGAN, "-o", output)
    before = {file: file.read_bytes() for file in subject.folder.glob("fit.*")}
    (subject.folder / "taken.tsv").mkdir()
    assert (
        cli("fit", *files, "--model", "patlak", "-o", output, "--tacs", subject.folder / "taken.tsv").status
        == 2
    )
    assert len(before) == 3 and {file: file.read_bytes() for file in before} == before


def add_blood(subject, name, scale=1.0):
    columns = {
        "time": subject.time,
        "plasma": scale * subject.plasma,
        "whole_blood": 0.8 * subject.plasma,
    }
    folders = "/".join(part for part in name.split("_") if part[:4] in ("sub-", "ses-"))
    subject.table(f"raw/{folders}/pet/{name}_recording-manual_blood.tsv", columns)


@pytest.fixture
def dataset(subject):
    """Three scans that fit, whose blood tells them apart, and three that cannot."""
    scans = {"sub-01_ses-a": 1, "sub-01_ses-b": 2, "sub-02_ses-a": 4, "sub-03_ses-a": None, "sub-04_ses-a": 1}
    for name, scale in scans.items():
        broken = {"frame_end": subject.frames.end * 2} if name == "sub-04_ses-a" else {}
        subject.tacs(
            f"raw/derivatives/petprep/{name.replace('_', '/')}/pet/{name}_seg-gtm_tacs.tsv", **broken
        )
        if scale:
            add_blood(subject, name, scale)
    subject.table("raw/sub-05/pet/sub-05_pet.tsv", {"x": [1]}, {"Units": "Bq/mL"})
    return subject.folder / "raw"


def test_a_folder_becomes_one_table_with_a_reason_for_each_refused_scan(subject, dataset, cli):
    output = subject.folder / "all.tsv"
    done = cli("fit", dataset, "--model", "2tcm", "--delay", 0, "-o", output)
    table = read_table(output)
    assert done.status == 3 and "Fitted 3 of 6 scans" in done.out
    assert table.text("sub") == ["01"] * 4 + ["02", "02", "03", "04", "05"] and table.text("ses")[1:3] == [
        "a",
        "b",
    ]
    assert table.numbers("VT", missing=True)[:6:2] * [1, 2, 4] == pytest.approx(6, rel=1e-3)
    for flags, cause in zip(
        table.text("flags")[6:], ("no *_blood.tsv", "overlap", "no table of curves"), strict=True
    ):
        assert flags.startswith("refused: ") and cause in flags
    scans = json.loads(output.with_suffix(".json").read_text())["Scans"]
    assert "sub-01_ses-b_recording" in scans[1]["CommandLine"] and "overlap" in scans[4]["Refused"]
    assert cli("fit", dataset, *LOGAN, "-o", next(dataset.rglob("sub-04*_tacs.tsv"))).status == 2


def test_derivatives_apart_from_their_dataset_draw_on_its_blood_and_sidecars(subject, dataset):
    (dataset / "sub-01/ses-a/pet/sub-01_ses-a_pet.json").write_text('{"TracerRadionuclide": "F18"}')
    inside = dpet.fit_folder(dataset / "derivatives/petprep", model="logan")
    apart = shutil.move(dataset / "derivatives/petprep", subject.folder / "petprep")
    assert not dpet.fit_folder(apart, model="logan").tables
    result = dpet.fit_folder(apart, model="logan", blood=dataset)
    assert result.rows()[:6] == inside.rows()[:6]
    assert result.scans[0].result.tacs.scan.frames.half_life == pytest.approx(6586.2)
    with pytest.raises(InputError, match="holds no scan"):
        dpet.fit_folder(dataset / "sub-02", model="logan")


def test_petpreps_reference_mask_is_read_from_its_own_table(subject, dataset):
    times = {"frame_start": subject.frames.start, "frame_end": subject.frames.end}
    name = "raw/derivatives/petprep/sub-01/ses-a/pet/sub-01_ses-a_label-pons_desc-preproc_tacs.tsv"
    subject.table(name, times | {"pons": subject.curves()[1] / 2})
    first, second, *others = dpet.fit_folder(dataset, model="logan-ref", reference="pons").scans
    assert first.result["white"]["DVR"] == pytest.approx(2) and len(others) == 4
    assert "no region 'pons'" in second.refusal
    subject.table(name, times | dict(zip(("left", "right"), subject.curves(), strict=True)))
    assert (
        "must have one curve"
        in dpet.fit_folder(dataset, model="logan-ref", reference="pons").scans[0].refusal
    )


def test_a_folders_images_are_fitted_only_with_labels_that_are_known_to_lie_over_them(subject):
    def place(file, name):
        (subject.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, subject.folder / name)

    for name, labels in (("sub-01", "pet"), ("sub-02", "anat")):
        place(subject.pet(), f"raw/{name}/pet/{name}_pet.nii.gz")
        place(subject.folder / "sub-01_pet.json", f"raw/{name}/pet/{name}_pet.json")
        place(subject.dseg(), f"raw/derivatives/atlas/{name}/{labels}/{name}_dseg.nii.gz")
        add_blood(subject, name)
    raw = subject.folder / "raw"
    first, second = dpet.fit_folder(raw, model="2tcm", delay=0).scans
    assert first.result["label-3"]["VT"] == pytest.approx(6, rel=1e-3) and "no labels" in second.refusal
    for labels in (raw / "derivatives/atlas", subject.dseg()):
        assert len(dpet.fit_folder(raw, model="logan", labels=labels).tables) == 2
