"""Splits, copies and shifts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from coreshift.pipeline import sam
from coreshift.pipeline.catalogue import Decode
from coreshift.pipeline.segment import build_masks
from coreshift.pipeline.workers import open_workers
from pictures import build, counts, fill, picture, recipe, save, summary
from PIL import Image, ImageFilter, ImageOps

from coreshift import copies
from coreshift.config.params import defaults
from coreshift.errors import CoreshiftError
from coreshift.layout import Layout
from coreshift.store import Store

SITE = {"root": "a", "normal": "good", "novel": "bad"}
SECOND = {**SITE, "root": "b"}


@pytest.fixture
def sites(here):
    for folder, count in [("a/good", 60), ("a/bad", 5), ("b/good", 20), ("b/bad", 3)]:
        fill(folder, count)


def sides(sets):
    return {path: name for name, rows in sets.items() for path in rows.columns["path"]}


def groups(images):
    prints = [copies.fingerprint(np.asarray(image.convert("RGB").resize((128, 128)))) for image in images]
    return copies.components(len(prints), copies.links_between_copies(prints))


def part(seed):
    """The same machined ring every time, with its own surface grain."""
    radius = np.hypot(*np.mgrid[-64:64, -64:64])
    ring = 200 - 150 * np.exp(-(((radius - 40) / 12) ** 2))
    return Image.fromarray((ring + np.random.default_rng(seed).normal(0, 3, ring.shape)).astype(np.uint8))


def test_resized_mirrored_sharpened_and_recompressed_copies_are_grouped(here):
    originals = [picture(seed, (128, 128)) for seed in range(40)]
    edits = [
        originals[0].resize((90, 200)),
        ImageOps.mirror(originals[1]),
        originals[2].filter(ImageFilter.SHARPEN),
        Image.open(save("a.jpg", originals[3], quality=60)),
    ]
    assert groups(originals + edits) == [*range(40), 0, 1, 2, 3]


@pytest.mark.parametrize("count", [4, 80])
def test_parts_that_only_look_alike_stay_apart(count):
    parts = [part(seed) for seed in range(count)]
    assert np.corrcoef([np.ravel(image.resize((32, 32))) for image in parts]).min() > 0.99
    assert groups([*parts, ImageOps.mirror(parts[2])]) == [*range(count), 2]


def test_copies_are_found_across_the_leaves_of_a_large_set(monkeypatch):
    monkeypatch.setattr(copies, "LEAF", 32)
    originals = [picture(seed) for seed in range(200)]
    assert groups(originals + [ImageOps.mirror(image).resize((70, 60)) for image in originals]) == [*range(200)] * 2


def test_copies_stay_on_one_side_unless_that_is_switched_off(sites, params, workers):
    for path in sorted(Path("a/good").iterdir()):
        save(path.with_suffix(".jpg"), ImageOps.mirror(Image.open(path)), quality=90)
    side = sides(build(params, workers, {"main": SITE}))
    assert all(side[f"a/good/{index:03}.png"] == side[f"a/good/{index:03}.jpg"] for index in range(60))
    assert summary()["sets"]["calibration"]["distinct"] == 19
    build(params, workers, {"main": SITE, "group_copies": False})
    assert summary()["sets"]["standard"]["copies_in_training"] > 10


def test_a_given_split_is_kept_and_its_leaks_are_counted(sites, params, workers):
    fill("a/test", 4)
    shutil.copy("a/good/003.png", "a/test/copy.png")
    sets = build(params, workers, {"main": {**SITE, "train": "good", "normal": "test"}})
    assert counts(sets) == {"train": (60, 0), "standard": (5, 5)}
    assert summary()["sets"]["standard"]["copies_in_training"] == 1


def test_adding_or_renaming_images_moves_none_between_training_and_test(sites, params, workers):
    def tested():
        return set(build(params, workers, {"main": SITE})["standard"].columns["sha256"])

    before = tested()
    Path("a/good/000.png").rename("a/good/renamed.png")
    assert tested() == before
    fill("a/good", 30, start=100)
    sets = build(params, workers, {"main": SITE})["standard"].columns
    assert {sha for sha, path in zip(sets["sha256"], sets["path"], strict=True) if "/1" not in path} == before


def test_swap_exchanges_the_sites(sites, params, workers):
    found = counts(build(params, workers, {"main": SITE, "shifted": SECOND, "swap": True, "exact_split": True}))
    assert found == {"train": (14, 0), "standard": (6, 3), "shifted": (60, 5)}


def test_shifted_normals_that_are_mixed_in_are_never_tested(sites, params, workers):
    sets = build(params, workers, {"main": SITE, "shifted": SECOND, "mix_shifted": 0.125, "exact_split": True})
    assert counts(sets) == {"train": (48, 0), "standard": (18, 5), "shifted": (14, 3)}
    assert len(sides(sets)) == sum(map(len, sets.values()))


def test_a_synthetic_shift_restyles_the_test_images_and_swaps(sites, params, workers):
    entry = {"main": SITE, "shift": "contrast", "severity": 5, "calibrate": False, "exact_split": True}

    def faint(**keys):
        sets = build(params, workers, entry | keys)
        assert sets["standard"].columns["path"] == sets["shifted"].columns["path"]
        names = ("train", "standard", "shifted")
        return [int((sets[name].take(range(len(sets[name]))).std((1, 2)).max(1) < 10).sum()) for name in names]

    assert faint() == [0, 0, 23]
    assert faint(swap=True) == [42, 23, 0]
    assert faint(mix_shifted=0.5) == [21, 0, 23]


def test_all_unusable_images_are_named_in_one_error_or_skipped_on_request(sites, params, workers):
    for name in ("a/good/empty.png", "b/bad/text.jpg"):
        Path(name).write_text("")
    Path("a/bad/gone.png").symlink_to("nowhere")
    with pytest.raises(CoreshiftError, match=r"(?s)3 image.*skip_unusable.*gone\.png.*empty\.png.*text\.jpg"):
        build(params, workers, {"main": SITE, "shifted": SECOND})
    assert len(sides(build(params, workers, {"main": SITE, "shifted": SECOND, "skip_unusable": True}))) == 88
    assert len(summary()["skipped"]) == 3


def test_only_new_images_are_decoded_and_any_worker_count_gives_the_same_bytes(
    sites, tiny, params, workers, monkeypatch
):
    entry = {"main": SITE, "shift": "gaussian_noise"}
    build(params, workers, entry)
    fill("a/good", 2, start=100)
    decoded, decode = [], Decode.one
    with monkeypatch.context() as patch:
        patch.setattr(Decode, "one", lambda self, item: decoded.append(item) or decode(self, item))
        build(params, workers, entry)
    assert len(decoded) == 2
    incremental = [Store(Layout("mine").store(name)).digest for name in ("train", "test")]
    with open_workers(defaults(tiny | {"compute.workers": 3, "compute.cache": "other"}).compute) as three:
        build(params, three, entry)
    assert [Store(Layout("mine").store(name)).digest for name in ("train", "test")] == incremental


@pytest.fixture
def bright_is_background(here, monkeypatch):
    """Stands in for SAM's prediction, and counts its calls."""
    calls = []
    monkeypatch.setattr(
        sam.FindBackground, "one", lambda _, image: calls.append(1) or {"background": image.min(2) > 250}
    )
    for folder in ("a/good", "a/test", "a/bad"):
        for index in range(2):
            inner = np.asarray(picture([*folder.encode(), index], (32, 32))) // 2
            save(
                f"{folder}/{index}.png",
                Image.fromarray(np.pad(inner, ((16, 16), (16, 16), (0, 0)), constant_values=255)),
            )
    return calls


OBJECTS = {"main": {**SITE, "train": "good", "normal": "test"}, "shift": "background"}


def test_a_new_colour_changes_only_the_background_and_never_segments_again(tiny, workers, bright_is_background):
    for colour in ([0, 0, 255], [9, 200, 9]):
        params = defaults(tiny | {"shift.colours": [colour]})
        build_masks(recipe(params, OBJECTS), params.segment, Layout("mine"), workers)
        sets = build(params, workers, OBJECTS)
        plain, swapped = (sets[name].take(range(4)) for name in ("standard", "shifted"))
        np.testing.assert_array_equal(swapped, np.where(plain == 255, colour, plain))
    assert len(bright_is_background) == 4


def test_failed_masks_are_reported_by_name(params, workers, bright_is_background):
    save("a/bad/blank.png", Image.new("RGB", (64, 64), "white"))
    save("a/test/full.png", Image.new("RGB", (64, 64), "gray"))
    with pytest.raises(CoreshiftError) as error:
        build_masks(recipe(params, OBJECTS), params.segment, Layout("mine"), workers)
    assert "blank.png: SAM's object mask covers 0%" in str(error.value)
    assert "full.png: SAM's object mask covers 100%" in str(error.value)
    lenient = OBJECTS | {"skip_unusable": True}
    build_masks(recipe(params, lenient), params.segment, Layout("mine"), workers)
    assert counts(build(params, workers, lenient)) == {"train": (2, 0), "standard": (3, 3), "shifted": (2, 2)}
