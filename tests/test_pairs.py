"""Splits, copies and shifts."""

import shutil
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from pairs import build, counts, recipe, summary
from pictures import fill, picture, save
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage
from sklearn.datasets import load_sample_image

from coreshift.config.images import Preprocessing
from coreshift.config.params import defaults
from coreshift.errors import CoreshiftError
from coreshift.images import copies, fingerprints
from coreshift.images.decode import decode
from coreshift.pipeline.pairs.catalogue import Decode
from coreshift.pipeline.shifts import sam
from coreshift.pipeline.shifts.segment import build_masks
from coreshift.pipeline.workers.jobs import open_workers
from coreshift.storage.layout import Layout
from coreshift.storage.store import Store

SITE = {"root": "a", "normal": "good", "novel": "bad"}
SECOND = {**SITE, "root": "b"}


@pytest.fixture
def sites(here):
    for folder, count in [("a/good", 60), ("a/bad", 5), ("b/good", 20), ("b/bad", 3)]:
        fill(folder, count)


def sides(sets):
    return {path: name for name, rows in sets.items() for path in rows.columns["path"]}


def groups(images):
    prints, keys = fingerprints.Fingerprints(), [str(number) for number in range(len(images))]
    for key, image in zip(keys, images, strict=True):
        prints.add(key, fingerprints.fingerprint(decode(image, Preprocessing(size=64))))
    return copies.group_copies(prints, keys)


def exposures(scene, count, noise=2):
    random = np.random.default_rng(0)
    return [
        (np.asarray(scene) + random.normal(0, noise, np.shape(scene))).clip(0, 255).astype(np.uint8)
        for _ in range(count)
    ]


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


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_exposures_from_a_fixed_camera_are_distinct_and_an_edited_one_joins_only_its_own(here, suffix):
    scene = load_sample_image("china.jpg")[100:300, 100:400]
    files = [save(f"{n}.{suffix}", Image.fromarray(each), quality=90) for n, each in enumerate(exposures(scene, 30))]
    edits = [Image.open(files[3]).resize((200, 150)), save("b.jpg", Image.open(files[7]), quality=80)]
    assert groups(files + edits) == [*range(30), 3, 7]


def test_whether_two_images_are_copies_does_not_depend_on_the_others():
    images = [*map(part, range(6)), ImageOps.mirror(part(0)), picture(0, (128, 128)), picture(0, (100, 90))]
    alone, among_many = groups(images), groups([*images, *map(picture, range(1, 200)), *map(part, range(6, 70))])
    assert alone == among_many[:9] == [0, 1, 2, 3, 4, 5, 0, 6, 6]
    for first, second in combinations(range(9), 2):
        assert (groups([images[first], images[second]]) == [0, 0]) == (alone[first] == alone[second])


def test_a_defective_copy_of_a_training_image_is_named(sites, params, workers):
    for path in Path("a/good").iterdir():
        flawed = Image.open(path)
        flawed.paste("red", (20, 20, 22, 22))
        save(f"a/bad/flawed-{path.name}", flawed)
    sets = build(params, workers, {"main": SITE})
    trained = [path for name in ("train", "calibration") for path in sets[name].columns["path"]]
    causes = [f"a/bad/flawed-{Path(path).name} (novel): it is a copy of the training image {path}" for path in trained]
    assert sorted(summary()["left_out"]) == sorted(causes)


def test_a_pair_with_nothing_left_to_test_is_refused(here, params, workers):
    for index in range(5):
        save(f"a/{index}.png", picture(0))
    with pytest.raises(CoreshiftError, match="nothing is left to test on"):
        build(params, workers, {"main": "a"})


def test_a_failed_decode_is_tried_again_and_a_missing_decoder_is_never_skipped(sites, params, workers, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(picture(0)).save("a/bad/phone.heic")
    with monkeypatch.context() as patch, pytest.raises(CoreshiftError, match="a decoder is missing"):
        patch.setitem(sys.modules, "pillow_heif", None)
        build(params, workers, {"main": SITE, "skip_unusable": True})
    assert "a/bad/phone.heic" in sides(build(params, workers, {"main": SITE}))


def test_a_store_keeps_its_value_range_and_each_tile_of_a_long_image(here, params, workers):
    for index in range(6):
        gray = np.asarray(picture(index, (200, 64)).convert("L"))
        save(f"a/{index}.png", Image.fromarray(gray.astype(np.uint16) * 16))
    train = build(params, workers, {"main": "a", "train_share": 1, "calibrate": False})["train"]
    assert Store(Layout("mine").store("train")).attributes["preprocessing"]["ranges"] == {"uint16": [0, 4095]}
    assert [len(rows) for rows in train.image_rows()] == [4] * 6
    last = np.asarray(Image.open(train.columns["path"][3]))[:, -64:] / 4095 * 255
    np.testing.assert_allclose(train.take([3])[0, ..., 0], last, atol=0.51)


def test_copies_are_found_across_the_leaves_of_a_large_set(monkeypatch):
    monkeypatch.setattr(copies, "LEAF_SIZE", 32)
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
    decoded, one = [], Decode.one
    with monkeypatch.context() as patch:
        patch.setattr(Decode, "one", lambda self, item: decoded.append(item) or one(self, item))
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


def test_mirrored_correlations_are_numpys():
    images = np.random.default_rng(0).integers(0, 256, (7, 6, 8), np.uint8)
    expected = np.corrcoef(images.reshape(7, -1), images[:, :, ::-1].reshape(7, -1))[:7]
    off_diagonal = 1 - np.eye(7)
    direct, mirrored = copies.correlations(images)
    np.testing.assert_allclose(direct, expected[:, :7] * off_diagonal, atol=1e-6)
    np.testing.assert_allclose(mirrored, expected[:, 7:] * off_diagonal, atol=1e-6)


def test_texture_is_the_second_derivative_along_the_edges():
    photograph = np.asarray(Image.fromarray(load_sample_image("china.jpg")).convert("L").resize((96, 96)))
    gray = ndimage.gaussian_filter(photograph.astype(float), 0.7)
    xx, yy = (ndimage.correlate1d(gray, [1, -2, 1], axis, mode="nearest") for axis in (1, 0))
    xy = ndimage.correlate(gray, np.outer([-1, 0, 1], [-1, 0, 1]) / 4, mode="nearest")
    gradient = np.stack(np.gradient(gray)[::-1], -1)
    structure = ndimage.gaussian_filter(gradient[..., None] * gradient[..., None, :], (2, 2, 0, 0))
    along_edge = np.linalg.eigh(structure).eigenvectors[..., 0]
    hessian = np.array([[xx, xy], [xy, yy]])
    nearby = np.sqrt(ndimage.gaussian_filter((hessian**2).sum((0, 1)), 1.5))
    expected = 30 * np.einsum("yxi,ijyx,yxj->yx", along_edge, hessian, along_edge) / (nearby + 0.1)
    np.testing.assert_allclose(fingerprints.textures(photograph[None])[0], expected, atol=0.55)


def test_an_image_that_matches_only_one_of_many_exposures_stays_with_it_in_any_order():
    first, second = ndimage.zoom(np.random.default_rng(1).normal(0, 6, (2, 32, 32)), (1, 6, 6))
    ramp = np.linspace(50, 200, 192)
    scenes = [first + share * second for share in [*[0] * 7, 0.6, 1.3]]
    images = [exposures(ramp + scene, number + 1)[-1] for number, scene in enumerate(scenes)]
    assert groups(images) == [*range(8), 7]
    assert groups(images[::-1]) == [0, *range(8)]
