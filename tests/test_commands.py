"""fit, predict, evaluate, adapt and export, as users type them."""

import html
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from pictures import fill_shapes, picture, rows, save, shape
from PIL import Image
from sklearn.metrics import roc_auc_score

from coreshift import Detector
from coreshift.app.cli import main
from coreshift.storage.csv_files import as_text
from coreshift.trainer.inference import export
from coreshift.trainer.model import Model


def test_fit_says_how_many_images_it_needs_counting_copies_once(fit, here, capsys):
    for path in fill_shapes("a", 12):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    assert fit("a", "model") == 1
    assert "needs 20 distinct normal images" in (message := capsys.readouterr().err)
    assert "Add 8 more" in message
    assert fit("a", "model", "--false-alarm-rate=0.1") == 0


def test_a_stray_is_named_and_does_not_set_the_threshold_and_a_clean_folder_draws_no_warning(fit, here, capsys):
    fill_shapes("a", 30)
    assert fit("a", "clean") == 0
    assert "set aside" not in capsys.readouterr().out
    save("a/stray.png", picture(0))
    assert fit("a", "model") == 0
    assert re.search(r"set aside:\n  - a/stray.png: score [\d.]+, threshold [\d.]+\n$", capsys.readouterr().out)
    clean, with_stray = (Model.load(Path(name)).threshold for name in ("clean", "model"))
    assert with_stray == pytest.approx(clean, rel=0.1)


def test_a_trained_detector_gets_a_threshold_whatever_the_pairs_settings(fit, here):
    fill_shapes("a", 38)
    assert fit("a", "model", "--detector=cvt", "--set=pair.min_calibration=0", "--set=pair.calibration=0") == 0
    assert Model.load(Path("model")).threshold is not None


def test_sigterm_leaves_no_temporary_folder(tiny, here):
    fill_shapes("a", 38)
    Path("tmp").mkdir()
    settings = tiny | {"train.cvt": {"max_steps": None, "epochs": 10**6}}
    options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    command = [sys.executable, "-P", "-m", "coreshift", "fit", "a", "--out", "model", "--detector=cvt", *options]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(here / "tmp")}) as process:
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and not (begun := list(Path("tmp").glob("coreshift-*/entries"))):
            time.sleep(0.1)
        process.terminate()
    assert (len(begun), process.returncode) == (1, 128 + signal.SIGTERM)
    assert list(Path("tmp").glob("coreshift-*")) == []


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


def test_overlays_keep_each_images_geometry_and_name(model):
    exif = Image.Exif()
    exif[0x0112] = 6
    save("x/a.jpg", picture(0, (120, 50)), exif=exif)
    save("x/a.png", picture(1, (30, 40)))
    save("y/a.png", picture(2, (70, 20)))
    assert main(["predict", "model", "x", "y", "--out", "out.csv", "--heatmaps", "maps"]) == 0
    sizes = {path.as_posix(): Image.open(path).size for path in Path("maps").rglob("*.png")}
    assert sizes == {"maps/x/a.jpg.png": (50, 120), "maps/x/a.png.png": (30, 40), "maps/y/a.png.png": (70, 20)}


def test_an_overlay_takes_no_colour_profile_from_a_gray_original(model):
    save("x/a.png", picture(1).convert("L"), icc_profile=b"a profile for gray")
    assert main(["predict", "model", "x", "--heatmaps", "maps"]) == 0
    assert "icc_profile" in Image.open("x/a.png").info
    assert "icc_profile" not in Image.open("maps/a.png.png").info


def test_a_new_site_is_reported_as_drift_until_the_model_is_adapted(model, capsys):
    fill_shapes("home", 30, start=100)
    fill_shapes("site", 25, start=200, ground=(20, 90, 160))
    fill_shapes("later", 30, start=300, ground=(20, 90, 160))
    assert main(["adapt", "model", "site", "--out", "adapted"]) == 0
    for name, folder, drift in [("model", "home", False), ("model", "later", True), ("adapted", "later", False)]:
        assert main(["predict", name, folder, "--out", "out.csv", "--summary", "summary.json"]) == 0
        assert ("Drift" in capsys.readouterr().out) == drift
        found = json.loads(Path("summary.json").read_text())["drift"]
        assert (found and found["cause"]) == ("style" if drift else None)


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
    missed = [row["path"] for row in rows("out.csv")[8:] if row["novel"] == "false"]
    assert missed
    assert all(html.escape(path) in page for path in missed)
    assert "<script" not in page


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("manifest.json", lambda data: data.replace(b'"format": 2', b'"format": 3'), "Upgrade coreshift"),
        ("manifest.json", lambda data: data[:20], "not a whole model"),
        ("scorer.safetensors", lambda data: data[:-4] + b"junk", "scorer.safetensors"),
    ],
)
def test_a_newer_or_damaged_model_is_refused(model, capsys, file, edit, message):
    (model / file).write_bytes(edit((model / file).read_bytes()))
    assert main(["predict", "model", str(save("a.png")), "--out", "out.csv"]) == 1
    assert message in capsys.readouterr().err


def test_evaluate_takes_every_folder_that_is_named_and_shows_what_is_caught(model, capsys):
    fill_shapes("good", 8, start=100)
    fill_shapes("a", 2, novel=True)
    fill_shapes("b", 3, start=2, ground=(200, 20, 20))
    assert main(["evaluate", "model", "--normal", "good", "--novel", "a", "--novel", "b", "--novel", "a"]) == 0
    flags = [row["flagged"] for row in rows("results/scores.csv") if row["is_novel"] == "true"]
    assert len(flags) == 5
    assert f"({flags.count('true')}/5)" in capsys.readouterr().out
    run = json.loads(Path("results/run.json").read_text())
    assert all((each["score"] > run["threshold"]) != each["novel"] for each in run["mistakes"]["standard"])


def test_masks_and_boxes_lie_on_the_flaw_and_evaluate_measures_them(model):
    truth = np.zeros((64, 64), np.uint8)
    truth[40:56, 4:20] = 255
    for seed in range(100, 104):
        stripes = np.array(shape(seed))
        stripes[40:56, 4:20] = np.arange(16)[:, None, None] // 2 % 2 * np.array([255, 0, 255])
        save(f"bad/{seed}.png", Image.fromarray(stripes).resize((96, 80)))
        save(f"truth/{seed}_mask.png", Image.fromarray(truth))
    fill_shapes("good", 4, start=200)
    assert main(["predict", "model", "bad", "--masks", "masks"]) == 0
    mask = np.asarray(Image.open("masks/100.png.png"))
    assert (mask.shape, mask[60, 18], mask[5, 90]) == ((80, 96), 255, 0)
    (box,) = (row for row in rows("masks/boxes.csv") if row["path"] == "bad/100.png")
    assert tuple(int(box[side]) for side in ("left", "top", "right", "bottom")) == Image.fromarray(mask).getbbox()
    assert main(["evaluate", "model", "--normal", "good", "--novel", "bad", "--masks", "truth"]) == 0
    assert json.loads(Path("results/metrics.json").read_text())["evaluation"]["knn"]["standard"]["pixel_auroc"] > 0.9
    Path("truth/101_mask.png").unlink()
    assert main(["evaluate", "model", "--normal", "good", "--novel", "bad", "--masks", "truth"]) == 1


def test_the_table_can_go_to_standard_output(model, capsys):
    assert main(["predict", "model", str(save("a.png")), "--out", "-"]) == 0
    header, row = capsys.readouterr().out.splitlines()
    assert (header, row.split(",")[0]) == ("path,score,p_value,novel", "a.png")


@pytest.mark.parametrize("tiling", [{"tiles": 3}, {"tiles": None}, {"crop": 40}], ids=str)
def test_the_exported_graph_keeps_the_models_tiling(model, tiling):
    loaded = Detector.load(model).model_
    loaded.with_card(preprocessing=loaded.card.preprocessing.model_dump() | tiling).save(Path("tiled"))
    assert main(["export", "tiled", "--out", "model.onnx"]) == 0
    session = onnxruntime.InferenceSession("model.onnx")
    images = [np.asarray(picture(0, size)) for size in [(30, 30), (64, 200), (333, 50)]]
    for image, expected in zip(images, Detector.load("tiled", "cpu").inspect(images), strict=True):
        score, flaw_map = session.run(["score", "map"], {"image": image})
        np.testing.assert_allclose(score, expected.score, rtol=2e-3)
        np.testing.assert_allclose(flaw_map, expected.map, atol=0.02)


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


def test_a_model_runs_on_the_device_that_is_named(model, capsys):
    command = ["predict", "model", str(save("a.png", shape(0))), "--out=-", "--device"]
    assert main([*command, "cpu"]) == 0
    for device, cause in [("cuda:99", "is not available here"), ("gpu", "There is no device `gpu`")]:
        assert main([*command, device]) == 1
        assert cause in capsys.readouterr().err
