"""The readers on real files. These run when CORESHIFT_DATA points at the data sets."""

import csv
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from imports import REPOSITORY
from pairs import build, counts, recipe
from PIL import Image
from project import environment

from coreshift import Detector
from coreshift.app.projects import init
from coreshift.config.params import defaults
from coreshift.pipeline.readers import read
from coreshift.pipeline.readers.scenes import LabelPatches
from coreshift.pipeline.workers.jobs import open_workers


@pytest.fixture
def real(real_data, here):
    Path("data").mkdir()
    Path("data/raw").symlink_to(real_data)
    params = defaults({})
    with open_workers(params.compute) as workers:
        yield lambda entry: build(params, workers, entry)


def test_wbc_has_the_papers_counts(real):
    assert counts(real("wbc")) == {"train": (123, 0), "standard": (53, 123), "shifted": (33, 64)}


def test_no_test_normal_of_brain_has_a_near_copy_in_training(real):
    sets = real({"main": {"root": "data/raw/br35h", "normal": "no"}})

    def thumbnails(*names):
        paths = [path for name in names for path in sets[name].columns["path"]]
        return np.array([Image.open(path).convert("L").resize((32, 32)) for path in paths], float)

    train, test = thumbnails("train", "calibration"), thumbnails("standard")
    for images in (test, test[:, :, ::-1]):
        correlation = np.corrcoef(train.reshape(len(train), -1), images.reshape(len(test), -1))
        assert correlation[: len(train), len(train) :].max() < 0.99


@pytest.mark.parametrize(("kind", "floor"), [("anything", 0.58), ("defects", 0.94)])
def test_core_keeps_its_accuracy_on_circuit_boards(real_data, here, kind, floor):
    boards = real_data / "sets" / "pcb"
    detector = Detector(looking_for=kind).fit(boards / "train")
    assert detector.evaluate(boards / "standard/normal", boards / "standard/novel")["auroc"] > floor


def test_core_keeps_the_readmes_means_over_the_13_pairs(real_data, here, monkeypatch):
    """With one seed and one draw of the labels, where the README has three and ten. It takes about an hour."""
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    monkeypatch.setenv("PATH", environment()["PATH"])
    import development
    from core_accuracy import feedback_sets, figures, fitted, stored_test_set

    init(here)
    Path("data/raw").rmdir()
    Path("data/raw").symlink_to(real_data)
    development.configure()
    default, told, taught = [], [], []
    for pair, kind in development.KINDS.items():
        for found, each in ((told, kind), (default, "anything")):
            model, features, test = fitted(pair, 0, each)
            found.append([figures(stored_test_set(name, name, model, features, test)) for name in development.TESTS])
        taught.append(list(map(figures, feedback_sets(model, features, test, 0, 0))))
        print(pair, np.round([default[-1], told[-1], taught[-1]], 3).tolist(), flush=True)
        for folder in (".cache", "runs", "data/stores"):
            shutil.rmtree(folder)

    claims = re.findall(r"\| ([\d.]+) \| ([\d.]+) \| (\d+)% \|", (REPOSITORY / "README.md").read_text())
    for found, claim in zip((default, told, taught), np.array(claims, float), strict=True):
        (at_home, false_alarms, caught), (shifted, _, _) = 100 * np.mean(found, 0)
        print(f"{at_home:.1f} / {shifted:.1f}, catching {caught:.1f} at {false_alarms:.1f}; the README has {claim}")
        assert (np.array([at_home, shifted, caught]) > claim - [1.5, 2, 5]).all()
        assert false_alarms < 7


def test_one_broken_bottle_among_twenty_is_set_aside(real_data):
    good = sorted(real_data.glob("mvtec/bottle/train/good/*"))
    broken = sorted(path for path in real_data.glob("mvtec/bottle/test/*/*") if path.parent.name != "good")
    with pytest.warns(UserWarning, match="set aside"):
        adapted = Detector().fit(good[:40]).adapt([*good[100:119], broken[0]])
    assert str(broken[0]) in adapted.suspects_
    assert adapted.predict(broken).sum() >= 60


def test_bottles_are_not_taken_for_copies(real):
    sets = real({"main": {"root": "data/raw/mvtec/bottle", "normal": "t*/*"}})
    assert len({name for rows in sets.values() for name in rows.columns["copies"]}) == 292


@pytest.mark.parametrize("name", ["00001.png", "00002.png"])
def test_gta5_labels_agree_with_their_palette_colours(real_data, name):
    frame, labels = (real_data / "gta5" / folder / name for folder in ("images", "labels"))
    novel = {(250, 170, 30), (220, 220, 0), (220, 20, 60), (255, 0, 0), (0, 80, 100), (0, 0, 230), (119, 11, 32)}
    for crop in (16, 256, 1000):
        patch = (
            Image.open(labels).convert("RGB").crop((957 - crop // 2, 526 - crop // 2, 957 + crop // 2, 526 + crop // 2))
        )
        found = LabelPatches(crop, False).one((frame.read_bytes(), labels.read_bytes()))["novel"][0]
        assert found == bool(novel & {colour for _, colour in patch.getcolors()})


@pytest.mark.parametrize(
    ("pair", "file", "place", "image", "expected"),
    [
        (
            "candle",
            "visa/split_csv/1cls.csv",
            "split_csv",
            "{image}",
            {("train", 0): 900, ("test", 0): 100, ("test", 1): 100},
        ),
        (
            "chest",
            "rsna/stage_2_detailed_class_info.csv",
            ".",
            "stage_2_train_images/{patientId}.dcm",
            {(None, 0): 8818, (None, 1): 6000},
        ),
        (
            "skin",
            "isic2018/ISIC2018_Task3_Test_GroundTruth.csv",
            "ISIC2018_Task3_Test_GroundTruth",
            "{image}.jpg",
            {("test", 0): 909, ("test", 1): 603},
        ),
        ("waterbirds", "waterbirds/metadata.csv", ".", "{img_filename}", {("train", 0): 3525, ("train", 1): 54}),
    ],
)
def test_real_label_tables_over_empty_image_files(real_data, params, pair, file, place, image, expected):
    source, table = recipe(params, pair).pair.main, real_data / "label_tables" / file
    Path(source.root, place).mkdir(parents=True)
    Path(source.root, place, table.name).symlink_to(table)
    for row in csv.DictReader(table.read_text().splitlines()):
        path = Path(source.root, image.format(**row))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    listing = read(source, pair)
    assert listing.unusable == []
    assert expected.items() <= Counter((sample.side, sample.novel) for sample in listing.samples).items()
