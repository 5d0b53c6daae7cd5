"""Teaching, adapting and changing the rate, through Python and the command line."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from pictures import fill_shapes, picture, rows, shape
from sklearn.metrics import roc_auc_score

from coreshift import CoreshiftError, Detector
from coreshift.app.cli import main

BLUE = {"ground": (20, 90, 160)}
GOOD = [shape(seed) for seed in range(1000, 1200)]
SQUARES = [shape(seed, novel=True) for seed in range(100, 160)]
OTHERS = [picture(seed, (64, 64)) for seed in range(20)]


def marked(seed, **options):
    """A disc with a faint mark in a corner: a kind of novelty that normal images alone do not point to."""
    values = np.array(shape(seed, **options))
    values[:8, :24] += 45
    return values


def auroc(detector, normal, novel):
    return roc_auc_score([0] * len(normal) + [1] * len(novel), detector.score([*normal, *novel]))


@pytest.fixture(scope="module", params=["core", "knn"])
def fitted(request, tiny):
    return Detector(request.param, settings=tiny).fit([shape(seed) for seed in range(100)])


@pytest.fixture(scope="module")
def grid():
    return Detector("grid_detector", settings={"pair.size": 64}).fit([shape(seed) for seed in range(100)])


def test_five_labels_teach_their_kind_and_keep_other_kinds_and_the_rate(grid, here):
    grid.save("model")
    unseen = [marked(seed) for seed in range(500, 540)]
    loaded = Detector.load("model", detector="grid_detector")
    loaded.update(novel=[marked(seed) for seed in range(600, 605)]).save("taught")
    taught = Detector.load("taught", detector="grid_detector")
    assert auroc(grid, GOOD, unseen) < 0.65 < 0.8 < auroc(taught, GOOD, unseen)
    assert taught.predict(OTHERS).mean() > 0.85
    assert taught.predict(GOOD).mean() < 0.11


def test_labels_raise_the_weight_of_the_head_that_sees_them(grid):
    stained = np.array([shape(seed) for seed in range(600, 605)])
    stained[:, 56:] = 200
    top, bottom = grid.update(novel=stained).model_.fusion.weights
    assert bottom > 3 * top > 0


def test_the_same_labels_twice_count_once(grid):
    labelled = [marked(seed) for seed in range(600, 605)]
    once = grid.update(novel=labelled)
    np.testing.assert_allclose(once.update(novel=labelled).score(GOOD[:9]), once.score(GOOD[:9]), rtol=1e-4)


def test_what_was_taught_survives_adapting_and_export(grid, here):
    site = [shape(seed, **BLUE) for seed in range(200, 330)]
    unseen = [marked(seed, **BLUE) for seed in range(500, 540)]
    adapted = grid.update(novel=[marked(seed) for seed in range(600, 605)]).adapt(site[:30])
    assert auroc(adapted, site[30:], unseen) > auroc(grid.adapt(site[:30]), site[30:], unseen) + 0.15
    adapted.export("model.onnx")
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["score"], {"image": unseen[0]})
    np.testing.assert_allclose(found, adapted.score(unseen[0]), rtol=2e-3)


def test_the_rate_holds_on_average_after_teaching_and_after_adapting():
    def draw(count, **options):
        return [shape(next(seeds), **options) for _ in range(count)]

    seeds, home, site, rates = iter(range(3000, 9000)), GOOD, [shape(seed, **BLUE) for seed in range(200)], []
    for _ in range(12):
        taught = Detector("grid_detector", settings={"pair.size": 64}).fit(draw(40)).update(novel=draw(5, novel=True))
        rates.append([taught.predict(home).mean(), taught.adapt(draw(25, **BLUE)).predict(site).mean()])
    assert np.mean(rates, 0) == pytest.approx([0.05, 0.05], abs=0.03)


def test_flagged_images_that_are_taught_as_normal_do_not_move_the_threshold(fitted):
    flagged = [image for image, flag in zip(GOOD, fitted.predict(GOOD), strict=True) if flag] + SQUARES[:10]
    taught = fitted.update(normal=flagged)
    assert taught.threshold_ == fitted.threshold_
    assert taught.score(flagged).mean() < fitted.score(flagged).mean()
    assert taught.predict([shape(seed) for seed in range(2000, 2200)]).mean() < 0.11


def test_a_random_sample_of_normal_images_allows_a_lower_rate(fitted):
    with pytest.raises(CoreshiftError, match="needs 199 distinct"):
        fitted.update(false_alarm_rate=0.005)
    assert fitted.update(normal=GOOD, false_alarm_rate=0.005).threshold_ > fitted.threshold_


def test_random_samples_calibrate_and_one_of_low_scores_does_not(fitted):
    def calibrates(images):
        return len(fitted.update(normal=images).model_.calibration) > len(fitted.model_.calibration)

    samples = [[shape(start + seed) for seed in range(200)] for start in (1000, 3000, 4000, 5000)]
    assert sum(map(calibrates, samples)) >= 3  # one in twenty is refused by chance
    assert not calibrates([GOOD[index] for index in fitted.score(GOOD).argsort()[:50]])


@pytest.mark.parametrize("detector", ["core", "knn"])
def test_adapting_sets_novel_images_aside(detector):
    """At the defaults, since nothing scores far out under a random network."""
    fitted = Detector(detector).fit(GOOD[:40])
    site = [shape(seed, **BLUE) for seed in range(200, 228)]
    with pytest.warns(UserWarning, match="set aside"):
        adapted = fitted.adapt([*site, *OTHERS[:2]])
    assert {"image 28", "image 29"} <= adapted.suspects_.keys()
    assert adapted.predict(OTHERS[2:]).mean() > 0.85


def test_adapting_twice_is_like_once(fitted):
    site = [shape(seed, **BLUE) for seed in range(200, 228)]
    elsewhere = fitted.adapt([shape(seed, ground=(150, 30, 30)) for seed in range(400, 420)])
    np.testing.assert_allclose(elsewhere.adapt(site).score(GOOD[:9]), fitted.adapt(site).score(GOOD[:9]), rtol=1e-4)


def test_setting_the_rate_moves_a_fitted_threshold(model):
    detector = Detector.load("model")
    before = detector.predict(GOOD).mean()
    assert detector.set_params(false_alarm_rate=0.5).predict(GOOD).mean() > before + 0.2
    detector.save("loose")
    assert Detector.load("loose").false_alarm_rate == 0.5


@pytest.mark.parametrize("y", [[0] * 30 + [1] * 5, [False] * 30 + [True] * 5, [1] * 30 + [-1] * 5])
def test_fit_learns_the_images_that_y_marks_as_novel(tiny, y):
    normal = [shape(seed) for seed in range(30)]
    expected = Detector("knn", settings=tiny).fit(normal).update(novel=SQUARES[:5])
    found = Detector("knn", settings=tiny).fit(normal + SQUARES[:5], y)
    np.testing.assert_allclose(found.score(SQUARES[5:9]), expected.score(SQUARES[5:9]), rtol=1e-4)


@pytest.mark.parametrize("y", [[1] * 30, [0] * 29, ["good"] * 30])
def test_labels_that_are_ambiguous_are_refused(tiny, y):
    with pytest.raises(CoreshiftError, match="`y`"):
        Detector("knn", settings=tiny).fit(GOOD[:30], y)


def test_unusable_images_in_memory_are_skipped_on_request(tiny):
    images = [*GOOD[:20], np.zeros((0, 0)), b"no image"]
    with pytest.raises(CoreshiftError, match="2 image"):
        Detector("knn", settings=tiny).fit(images)
    with pytest.warns(UserWarning, match=r"(?s)image 20.*image 21"):
        Detector("knn", settings=tiny, skip_unusable=True).fit(images)


def test_update_takes_a_table_of_labels_and_a_threshold(model, capsys):
    fill_shapes("in", 3, start=100)
    fill_shapes("in", 2, novel=True)
    Path("labels.csv").write_text("Path;Label\nin/100.png;Fine\nin\\000.png;novel\nin/101.png;\nin/001.png; NOVEL\n")
    assert main(["update", "model", "--labels", "labels.csv", "--out", "taught"]) == 0
    assert "Learnt 2 novel images" in capsys.readouterr().out
    assert main(["update", "taught", "--threshold", "-1000", "--out", "taught"]) == 0
    assert main(["predict", "taught", "in", "--out", "out.csv"]) == 0
    assert {row["novel"] for row in rows("out.csv")} == {"true"}

    Path("labels.csv").write_text("path,label\nin/100.png,fin\nin/none.png,fine\nin/000.png,fine\nin/000.png,novel\n")
    assert main(["update", "model", "--labels", "labels.csv", "--out", "other"]) == 1
    assert capsys.readouterr().err.count("labels.csv, line") == 3
    assert main(["update", "model", "--normal", "in", "--novel", "in/000.png", "--out", "other"]) == 1
    assert not Path("other").exists()


def test_a_model_holds_no_picture_on_request(fit, here):
    fill_shapes("a", 20)
    assert fit("a", "with") == fit("a", "without", "--no-thumbnails") == 0
    assert [b"JFIF" in Path(name, "memory.safetensors").read_bytes() for name in ("with", "without")] == [True, False]
