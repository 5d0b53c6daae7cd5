"""An output never harms an input, or anything else that coreshift did not write."""

import os
from pathlib import Path

import pytest
from pictures import fill_shapes, rows, save

from coreshift.app.cli import main
from coreshift.trainer.embedding.encode import Embedder

PREDICT = ["predict", "model", "in", "more"]
EVALUATE = ["evaluate", "model", "--normal", "in", "--novel", "more"]


@pytest.fixture(autouse=True)
def inputs(model):
    fill_shapes("in", 2)
    fill_shapes("more", 1, novel=True)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "taken"),
    [
        ([*PREDICT, "--out", "labels.csv"], "labels.csv"),
        ([*PREDICT, "--out", "in/000.png"], None),
        ([*PREDICT, "--out", "notes/out.csv"], "notes"),
        ([*PREDICT, "--review", "index.html"], "index.html"),
        ([*PREDICT, "--summary", "package.json"], "package.json"),
        ([*PREDICT, "--heatmaps", "."], None),
        ([*PREDICT, "--heatmaps", "in/maps"], None),
        ([*PREDICT, "--heatmaps", "maps"], "maps/in/000.png.png"),
        ([*PREDICT, "--masks", "."], None),
        ([*PREDICT, "--masks", "maps"], "maps/boxes.csv"),
        (["predict", "model", "in/000.png", "--heatmaps", "in"], None),
        (EVALUATE, "results/metrics.json"),
        (EVALUATE, "results/run.json"),
        (["export", "model", "--out", "theirs.onnx"], "theirs.onnx"),
        (["adapt", "model", "in", "--out", "more"], None),
        (["fit", "in", "--out", "notes/model"], "notes"),
    ],
)
def test_a_harmful_output_is_refused_before_any_image_is_embedded(command, taken, monkeypatch, capsys):
    if taken:
        Path(taken).parent.mkdir(parents=True, exist_ok=True)
        Path(taken).write_text("path,score,p_value,novel,checked by hand\n")
    before = files()
    monkeypatch.delattr(Embedder, "encode")
    assert main(command) == 1
    assert "distinct" not in capsys.readouterr().err
    assert files() == before


def test_coreshifts_own_outputs_are_replaced():
    outputs = [
        "--out",
        "out.csv",
        "--heatmaps",
        "maps",
        "--masks",
        "masks",
        "--review",
        "r.html",
        "--summary",
        "s.json",
    ]
    assert [main(command) for command in ([*PREDICT, *outputs], EVALUATE) * 2] == [0] * 4


def test_a_failed_run_keeps_the_earlier_table():
    assert main([*PREDICT, "--out", "out.csv"]) == 0
    before = files()
    assert main(["predict", "model", "absent", "--out", "out.csv"]) == 1
    assert files() == before


def test_an_output_that_is_a_link_stays_one_and_keeps_its_permissions():
    Path("shared.csv").touch(0o600)
    Path("out.csv").symlink_to("shared.csv")
    assert main([*PREDICT, "--out", "out.csv"]) == 0
    assert (Path("out.csv").is_symlink(), len(rows("shared.csv"))) == (True, 3)
    assert Path("shared.csv").stat().st_mode & 0o777 == 0o600


def test_one_unwritable_overlay_does_not_cost_the_table(capsys):
    Path("maps/in/000.png.png").mkdir(parents=True)
    assert main([*PREDICT, "--out", "out.csv", "--heatmaps", "maps"]) == 1
    assert "maps/in/000.png.png" in capsys.readouterr().err
    assert (len(rows("out.csv")), Path("maps/in/001.png.png").is_file()) == (3, True)


def test_a_name_that_is_not_utf_8_still_gives_valid_files():
    save("in/x.png").rename(os.fsdecode(b"in/caf\xe9.png"))
    assert main([*PREDICT, "--out", "out.csv", "--review", "review.html"]) == main(EVALUATE) == 0
    for table in ("out.csv", "results/scores.csv"):
        assert r"in/caf\xe9.png" in [row["path"] for row in rows(table)]


def test_every_input_ends_as_a_row_or_is_named(monkeypatch, capsys):
    for name in ("a.pnm", "b.j2k", "c.tga", "locked/d.png", "z.png"):
        save(f"in/{name}")
    Path("in/gone").symlink_to("unmounted")
    Path("in/e.psd").write_text("8BPS")
    os.mkfifo("in/pipe")
    scandir = os.scandir

    def locked(path):  # root may list any folder, so permissions cannot stand for this
        if str(path).endswith("locked"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", locked)
    assert main(["predict", "model", "in", "--out", "out.csv"]) == 1
    assert [Path(row["path"]).name for row in rows("out.csv")][2:] == ["a.pnm", "b.j2k", "c.tga", "z.png"]
    message = capsys.readouterr().err
    for line in ("in/gone: it is a link to unmounted", "in/locked: it is a folder that cannot", "in/e.psd: not a"):
        assert line in message
