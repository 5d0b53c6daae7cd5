"""fit, predict, evaluate, adapt and export, as users type them."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from coreshift.trainer import export
from coreshift.trainer.files import as_text
from pictures import fill_shapes, picture, save, shape
from PIL import Image
from sklearn.metrics import roc_auc_score

from coreshift.cli import main


@pytest.fixture(scope="module")
def fit(tiny):
    options = [f"--set={key}={json.dumps(value)}" for key, value in tiny.items()]
    return lambda folder, out, *more: main(["fit", str(folder), "--out", str(out), "--detector=knn", *options, *more])


@pytest.fixture(scope="module")
def original(fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    fill_shapes(folder / "good", 40)
    assert fit(folder / "good", folder / "model") == 0
    return folder / "model"


@pytest.fixture
def model(original, here):
    return Path(shutil.copytree(original, "model"))


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_fit_says_how_many_images_it_needs_counting_copies_once(fit, here, capsys):
    for path in fill_shapes("a", 12):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    assert fit("a", "model") == 1
    assert "needs 20 distinct normal images" in (message := capsys.readouterr().err)
    assert "Add 8 more" in message
    assert fit("a", "model", "--false-alarm-rate=0.1") == 0


def test_fit_lists_a_training_image_that_looks_novel(fit, here, capsys):
    fill_shapes("a", 30)
    save("a/stray.png", picture(0))
    assert fit("a", "model") == 0
    assert "fit again:\n  - a/stray.png" in capsys.readouterr().out


def test_fit_never_replaces_a_folder_of_other_files(fit, model, capsys):
    fill_shapes("a", 20)
    (model / "notes.txt").write_text("mine")
    assert (fit("a", "a"), fit("a", model)) == (1, 1)
    assert capsys.readouterr().err.count("Choose a new folder") == 2
    assert (len(list(Path("a").iterdir())), (model / "notes.txt").read_text()) == (20, "mine")


def test_a_failed_save_leaves_the_old_model_whole(fit, model, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    fill_shapes("a", 20, start=70)
    before = {path: path.read_bytes() for path in model.iterdir()}
    monkeypatch.setattr("coreshift.trainer.model.manifest", type("Full", (), {"NAME": "manifest.json", "seal": full}))
    assert fit("a", model) == 1
    assert "No space left" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in model.iterdir()} == before


def test_predict_scores_the_rest_and_fails_when_a_file_is_unreadable(model, capsys):
    save("=1+1.png", picture(0))
    save("in/é, 图.png", shape(0))
    Path("in/broken.jpg").write_text("no")
    assert main(["predict", "model", "=1+1.png", "in", "absent.png", "--out", "out.csv"]) == 1
    assert [(row["path"], row["novel"]) for row in rows("out.csv")] == [
        ("./=1+1.png", "true"),
        ("in/é, 图.png", "false"),
    ]
    assert list(rows("out.csv")[0]) == ["path", "score", "p_value", "novel"]
    message = capsys.readouterr().err
    assert "in/broken.jpg" in message
    assert "absent.png" in message


def test_predict_overwrites_no_image_and_no_earlier_table_by_mistake(model):
    before = save("in/a.png").read_bytes()
    Path("out.csv").write_text("earlier")
    assert main(["predict", "model", "in", "--out", "in/a.png"]) == 1
    assert main(["predict", "model", "in", "--out", "out.csv", "--heatmaps", "in"]) == 1
    assert main(["predict", "model", "absent", "--out", "out.csv"]) == 1
    assert (Path("in/a.png").read_bytes(), Path("out.csv").read_text()) == (before, "earlier")


def test_overlays_keep_each_images_geometry_and_name(model):
    exif = Image.Exif()
    exif[0x0112] = 6
    save("x/a.jpg", picture(0, (120, 50)), exif=exif)
    save("x/a.png", picture(1, (30, 40)))
    save("y/a.png", picture(2, (70, 20)))
    assert main(["predict", "model", "x", "y", "--out", "out.csv", "--heatmaps", "maps"]) == 0
    sizes = {path.as_posix(): Image.open(path).size for path in Path("maps").rglob("*.png")}
    assert sizes == {"maps/x/a.jpg.png": (50, 120), "maps/x/a.png.png": (30, 40), "maps/y/a.png.png": (70, 20)}


def test_a_new_site_is_reported_as_drift_until_the_model_is_adapted(model, capsys):
    fill_shapes("home", 30, start=100)
    fill_shapes("site", 25, start=200, ground=(20, 90, 160))
    fill_shapes("later", 30, start=300, ground=(20, 90, 160))
    assert main(["adapt", "model", "site", "--out", "adapted"]) == 0
    for name, folder, drift in [("model", "home", False), ("model", "later", True), ("adapted", "later", False)]:
        assert main(["predict", name, folder, "--out", "out.csv"]) == 0
        assert ("Drift" in capsys.readouterr().out) == drift


def test_evaluate_measures_predicts_scores_and_escapes_names(model):
    fill_shapes("good", 8, start=100)
    for seed in range(3):
        save(f"bad/<script>{seed}.png", shape(seed, novel=True))
    assert main(["evaluate", "model", "--normal", "good", "--novel", "bad"]) == 0
    assert main(["predict", "model", "good", "bad", "--out", "out.csv"]) == 0
    expected = roc_auc_score([0] * 8 + [1] * 3, [float(row["score"]) for row in rows("out.csv")])
    metrics = json.loads(Path("results/metrics.json").read_text())
    assert metrics["evaluation"]["knn"]["standard"]["auroc"] == pytest.approx(expected)
    page = Path("results/report.html").read_text()
    assert "&lt;script&gt;0.png" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("manifest.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "Upgrade coreshift"),
        ("manifest.json", lambda data: data[:20], "not a whole model"),
        ("scorer.safetensors", lambda data: data[:-4] + b"junk", "scorer.safetensors"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(model, capsys, file, edit, message):
    (model / file).write_bytes(edit((model / file).read_bytes()))
    assert main(["predict", "model", str(save("a.png")), "--out", "out.csv"]) == 1
    assert message in capsys.readouterr().err


def test_export_refuses_a_graph_that_disagrees(model, monkeypatch, capsys):
    resampling = export.resampling
    monkeypatch.setattr(export, "resampling", lambda *arguments: 0.9 * resampling(*arguments))
    assert main(["export", "model", "--out", "model.onnx"]) == 1
    assert "disagrees" in capsys.readouterr().err
    assert not Path("model.onnx").exists()


def test_paths_stay_text_in_a_spreadsheet():
    risky, safe = (
        ["=A1.png", "-x/a.png", "@a.png", "007", "1e5", "2024/01/02", "MAR1", "TRUE"],
        ["007.png", "../a", "/a", "é/1"],
    )
    assert [as_text(path) for path in risky + safe] == [f"./{path}" for path in risky] + safe
