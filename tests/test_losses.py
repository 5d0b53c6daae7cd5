"""The losses and scores against slow, literal transcriptions of the papers."""

from collections import deque
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sections import training
from sklearn.cluster import KMeans
from sklearn.covariance import LedoitWolf, ShrunkCovariance
from sklearn.neighbors import NearestNeighbors
from torch.nn.functional import cosine_similarity, normalize

from coreshift.trainer.detectors.cts.encoder import CtsEncoder
from coreshift.trainer.detectors.cts.losses import student_loss
from coreshift.trainer.detectors.cts.scorer import CtsScorer
from coreshift.trainer.detectors.cts.settings import CtsScoring
from coreshift.trainer.detectors.cvt import CvtEncoder, CvtScorer, CvtScoring, Queues, info_nce
from coreshift.trainer.detectors.knn import KnnScorer, KnnScoring

NORMAL, TWIN = 0, 1


def randn(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def sim(a, b):
    return cosine_similarity(a, b, dim=0)


def minus_log_ratio(f, g, x, gamma, kind, kinds_below):
    total = 0
    for i in (0, 1):
        above = sum(torch.exp(sim(f[kind, i, x], g[kind, j, x]) / gamma) for j in (i, 1 - i))
        below = 0
        for other in g.reshape(-1, g.shape[-1]):
            below += sum(torch.exp(sim(f[k, i, x], other) / gamma) for k in kinds_below)
        total -= torch.log(above / below)
    return total


def equation_1(f, g, x, gamma):
    return minus_log_ratio(f, g, x, gamma, NORMAL, (NORMAL, TWIN))


def agreement(s, t, x, kind):
    return (sim(s[kind, 0, x], t[kind, 0, x]) + sim(s[kind, 1, x], t[kind, 1, x])) / 2


LITERAL = {
    "ocl": lambda s, t, x, g: equation_1(s, t, x, g) + equation_1(t, s, x, g),
    "one_way": equation_1,
    "two_terms": lambda s, t, x, g: (
        minus_log_ratio(s, t, x, g, NORMAL, [NORMAL]) - minus_log_ratio(s, t, x, g, TWIN, [TWIN])
    ),
    "difference": lambda s, t, x, g: 1 - agreement(s, t, x, NORMAL) + agreement(s, t, x, TWIN),
    "ts": lambda s, t, x, g: 1 - agreement(s, t, x, NORMAL),
}


@pytest.mark.parametrize("name", LITERAL)
@pytest.mark.parametrize(("count", "gamma"), [(1, 0.5), (2, 0.07), (5, 0.2)])
def test_cts_losses_and_gradients(name, count, gamma):
    student, teacher = (randn(2, 2, count, 7, seed=seed).requires_grad_() for seed in (1, 2))
    expected = sum(LITERAL[name](student, teacher, x, gamma) for x in range(count)) / count
    found = student_loss(name, student, teacher, gamma)
    torch.testing.assert_close(found, expected)
    gradient, towards_teacher = torch.autograd.grad(found, [student, teacher], allow_unused=True)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected, student)[0])
    assert towards_teacher is None


@pytest.mark.parametrize(("student", "layers"), [("pretrained", ["network"]), ("shared", ["narrow", "widen"])])
def test_equation_1_moves_only_the_student_and_cross_entropy_only_the_teachers_head(params, student, layers):
    encoder = CtsEncoder(training(params, "cts").model_copy(update={"student": student}), True)
    objective = encoder.objective(4).train()
    frozen = (encoder.trunk if student == "shared" else encoder.teacher).network
    before = {name: value.clone() for name, value in frozen.state_dict().items()}
    images, twins = torch.randint(256, (2, 4, 32, 32, 3), dtype=torch.uint8)
    moved = {}
    for name, loss in objective(images, twins, torch.Generator()).items():
        encoder.zero_grad()
        loss.backward(retain_graph=True)
        moved[name] = {tuple(key.split(".")[:2]) for key, p in encoder.named_parameters() if p.grad is not None}
    assert moved == {"student": set(product(["student"], [*layers, "head"])), "teacher_head": {("teacher", "head")}}
    torch.testing.assert_close(frozen.state_dict(), before)


def test_a_shared_student_passes_only_its_pool_through_the_backbone(params):
    encoder = CtsEncoder(training(params, "cts").model_copy(update={"pool": 10}), True)
    objective, rows = encoder.objective(100).train(), []
    encoder.trunk.network.model.conv1.register_forward_hook(lambda _, given, made: rows.append(len(made)))
    for _ in range(5):
        objective(*torch.randint(256, (2, 4, 32, 32, 3), dtype=torch.uint8), torch.Generator())
    assert rows == [4 * 4, 4 * 4, 4 * 2]  # two views of an image, and two of its twin
    normal = encoder.trunk.standardise(objective.pool[NORMAL].flatten(0, 1))
    assert normal.mean(0).abs().max() < 1e-4
    assert normal.norm(dim=1).mean() == pytest.approx(1)


@pytest.mark.parametrize("share", [0.25, 1])
def test_the_cts_score_blends_the_cosine_with_the_mahalanobis_distance_of_the_difference(share):
    teacher, student = (randn(30, 42, seed=seed).float() for seed in (1, 2))
    features = {"teacher": teacher[:, :40], "teacher_head": teacher[:, 40:]}
    features |= {"student": student[:, :40], "student_head": student[:, 40:]}
    scorer = CtsScorer.fitted(CtsScoring(whitened_share=share), {name: rows[:20] for name, rows in features.items()})
    distances = ShrunkCovariance(shrinkage=0.3).fit((teacher - student)[:20]).mahalanobis(teacher - student)
    expected = (1 - cosine_similarity(teacher, student).numpy()) ** (1 - share) * distances**share
    ratios = scorer.score(features).numpy() / expected  # the scale is arbitrary
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


def test_cts_features_are_layers_1_to_3_pooled_and_the_score_is_one_minus_cosine(params):
    settings = training(params, "cts").model_copy(update={"student": "fresh", "head": "raw", "head_scale": 1})
    encoder, pixels = CtsEncoder(settings, True).eval(), torch.rand(3, 3, 32, 32)
    outputs = []
    for branch in (encoder.teacher, encoder.student):
        net = branch.network.model
        x, parts = net.maxpool(net.act1(net.bn1(net.conv1(branch.network.normalise(pixels))))), []
        for layer in (net.layer1, net.layer2, net.layer3):
            x = layer(x)
            parts.append(normalize(x.mean((2, 3))))
        outputs.append(torch.cat([*parts, branch.head(net.layer4(x).mean((2, 3)))], 1))
    found = CtsScorer(CtsScoring(whitened_share=0)).score(encoder.encode(pixels))
    torch.testing.assert_close(found, 1 - cosine_similarity(*outputs))


def test_info_nce_and_its_gradient():
    queries, keys, queue = (
        normalize(randn(*shape, 6, seed=i), dim=-1) for i, shape in enumerate([(2, 3), (2, 3), (2, 5)])
    )
    queries.requires_grad_()
    expected, is_negative = 0, randn(3, 5) > -0.5
    for x in range(3):
        others = queue[:, is_negative[x]].flatten(0, 1)
        for view in (0, 1):
            positive = torch.exp(queries[view, x] @ keys[1 - view, x] / 0.5)
            negative = sum(torch.exp(queries[view, x] @ key / 0.5) for key in others)
            expected -= torch.log(positive / (positive + negative)) / 3
    found = info_nce(queries, keys, queue, is_negative, 0.5)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, queries) for loss in (found, expected)))


@given(st.integers(1, 7), st.lists(st.integers(1, 9), min_size=1, max_size=8))
def test_the_queues_hold_the_newest_keys_as_they_wrap(length, sizes):
    queues, expected, start = Queues(length, 1), deque(maxlen=length), 10
    for size in sizes:
        values = torch.arange(start, start + size).float()
        queues.push(torch.stack([values, -values])[..., None], values.long())
        expected.extend(values.tolist())
        start += size
        for view, sign in enumerate((1, -1)):
            assert sorted(key for key in (sign * queues.keys[view, :, 0]).tolist() if key >= 10) == list(expected)
        others = queues.keys[0, queues.negatives_of(torch.tensor([start - 1]))[0], 0]
        assert sorted(others.tolist()) == list(expected)[:-1]  # neither empty slots nor the newest image's own key


def test_an_images_earlier_keys_are_never_its_negatives(params):
    objective = CvtEncoder(training(params, "cvt"), True).objective(8).train()
    first, second = torch.randint(256, (2, 1, 64, 64, 3), dtype=torch.uint8)
    batches = (first.repeat(2, 1, 1, 1), first.repeat(2, 1, 1, 1), second.repeat(2, 1, 1, 1))
    losses = [objective(batch, None, torch.Generator())["info_nce"].item() for batch in batches]
    assert losses[:2] == [0, 0]
    assert losses[2] > 0.1


@pytest.mark.parametrize(("progress", "momentum"), [(0, 0.99), (0.5, 0.995), (1, 1)])
def test_the_target_network_follows_with_rising_momentum(params, progress, momentum):
    objective = CvtEncoder(training(params, "cvt"), True).objective(8)
    online, target = objective.online.projector[0].weight, objective.target[1][0].weight
    with torch.no_grad():
        online.fill_(1)
        target.zero_()
    objective.after_step(progress)
    torch.testing.assert_close(target, torch.full_like(target, 1 - momentum))


@pytest.mark.parametrize("clusters", [1, 3])
@pytest.mark.parametrize("choice", ["encoder", "predictor", "ensemble"])
def test_the_clustered_mahalanobis_score(clusters, choice):
    centres = 4 * randn(3, 30).repeat(20, 1)
    features = {
        "encoder": centres + randn(60, 30, seed=1) * randn(30).exp() / 3,
        "predictor": centres + randn(60, 30, seed=2),
    }
    points = normalize((features | {"ensemble": (features["encoder"] + features["predictor"]) / 2})[choice]).numpy()
    train, test = points[:45], points[45:]  # each cluster has fewer images than dimensions
    labels = KMeans(clusters, n_init=10, random_state=1).fit_predict(train)
    gaussians = [LedoitWolf().fit(train[labels == c]) for c in range(clusters)]
    expected = [
        min((x - g.location_) @ np.linalg.inv(g.covariance_) @ (x - g.location_) for g in gaussians) for x in test
    ]
    scorer = CvtScorer.fitted(CvtScoring(features=choice, clusters=clusters), {k: v[:45] for k, v in features.items()})
    np.testing.assert_allclose(scorer.score({k: v[45:] for k, v in features.items()}), expected, rtol=1e-5)


def test_the_knn_score():
    train, test = randn(30, 5), randn(8, 5, seed=1)
    expected = NearestNeighbors(n_neighbors=3, metric="cosine").fit(train).kneighbors(test)[0].mean(1)
    np.testing.assert_allclose(
        KnnScorer.fitted(KnnScoring(neighbours=3), {"encoder": train}).score({"encoder": test}), expected
    )


@pytest.mark.parametrize("backbone", ["test_vit", "swin_tiny_patch4_window7_224", "resnet10t"])
@pytest.mark.parametrize(("name", "kind"), [("cts", CtsEncoder), ("cvt", CvtEncoder)])
def test_gradients_reach_the_first_layer_of_every_kind_of_backbone(params, backbone, name, kind):
    changes = {"backbone": backbone, "size": 64} | ({"student": "fresh"} if name == "cts" else {})
    encoder = kind(training(params, name).model_copy(update=changes), False)
    images, twins = torch.randint(256, (2, 2, 64, 64, 3), dtype=torch.uint8)
    sum(encoder.objective(2).train()(images, twins, torch.Generator()).values()).backward()
    first = next(getattr(encoder, "student", encoder).network.parameters())
    assert 0 < first.grad.abs().sum() < torch.inf


@pytest.mark.parametrize("backbone", ["test_vit", "swin_tiny_patch4_window7_224", "resnet10t", "convnext_atto"])
def test_a_shared_student_fits_every_kind_of_backbone(params, backbone):
    encoder = CtsEncoder(training(params, "cts").model_copy(update={"backbone": backbone, "size": 64}), False).eval()
    features = encoder.encode(torch.rand(2, 3, 64, 64))
    assert features["teacher"].shape == features["student"].shape == (2, encoder.trunk.width)
