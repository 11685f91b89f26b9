"""Fusion and the probe."""

import itertools

import numpy as np
import pytest
import torch
from literal import CANDIDATES, LABELS, SCALE, SEEN, A, Case, cos, mlp, nll, parts, softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

from czsl.backbones.parts import Parts
from czsl.errors import CzslError
from czsl.layers import stacking, support, zero_shot
from czsl.layers.gaussian import AdditiveGaussian, Moments
from czsl.methods import Images, Labels
from czsl.training import validation

pytestmark = pytest.mark.usefixtures("exact")


def sample(count, pairs, width=5, noise=1.0):
    labels = torch.tensor(pairs)[torch.arange(count) % len(pairs)][torch.randperm(count)]
    effects = torch.randn(7, width, generator=torch.Generator().manual_seed(1))
    x = effects[labels[:, 0]] + effects[A + labels[:, 1]] + noise * torch.randn(count, width)
    return (parts(x) if width == 5 else Parts(output=x)), labels


def solve(gaussian, x, labels, shrinkage):
    moments = Moments(gaussian.sizes, gaussian.weight)
    moments.add(gaussian.rescale(x), labels)
    gaussian.solve(moments, shrinkage)


def test_the_gaussian_is_a_gaussian_with_additive_means(monkeypatch):
    monkeypatch.setattr("czsl.layers.gaussian.BLOCK", 2)
    (x, labels), gaussian = sample(60, SEEN), AdditiveGaussian((3, 4), 5)
    solve(gaussian, x, labels, 0.3)
    logits = gaussian(x, torch.tensor(CANDIDATES))
    x = torch.cat([p / p.square().mean(1, keepdim=True).sqrt() for p in x.values()], 1)
    design = np.hstack([np.eye(3)[labels[:, 0]], np.eye(4)[labels[:, 1]]])
    effects = np.linalg.solve(design.T @ design + np.eye(7), design.T @ x.numpy())
    residuals = x.numpy() - design @ effects
    covariance = residuals.T @ residuals / 60 + 0.3 * np.eye(5)
    expected = np.stack(
        [
            multivariate_normal(effects[a] + effects[A + o], covariance).logpdf(x)
            for a, o in CANDIDATES
        ],
        1,
    )
    torch.testing.assert_close(logits.log_softmax(1), torch.tensor(expected).log_softmax(1))


def test_the_gaussian_knows_unseen_pairs_and_is_cooled_where_it_overfits():
    gaussian, everything = (
        AdditiveGaussian((3, 4), 200),
        torch.tensor(list(itertools.product(range(3), range(4)))),
    )
    clear = sample(300, SEEN, 200)
    gaussian.fit(lambda: [clear], 0.5)
    x, labels = sample(50, [(0, 2), (1, 3)], 200)
    assert torch.equal(everything[gaussian(x, everything).argmax(1)], labels)
    noisy = sample(300, SEEN, 200, noise=12)
    gaussian.fit(lambda: [noisy], 0.5)
    cooled = gaussian.weight.norm()
    solve(gaussian, *noisy, 0.5)
    assert cooled < 0.3 * gaussian.weight.norm()


def test_fusions_losses_and_scores():
    case = Case("fusion", hidden=6, experts=["words", "layers", "gaussian"])
    method, expected = case.method, dict.fromkeys(["words", "layers", "gaussian"], 0)
    solve(method.gaussian, *sample(60, SEEN), 0.5)
    method.weights.copy_(torch.tensor([1, 1, 2]) / 4)
    for f, x, label, scores in zip(
        case.images.embedding, case.images.layers.joined(), LABELS, case.scores(), strict=True
    ):
        a = [SCALE * cos(mlp(method.attribute, f), t) for t in case.a]
        o = [SCALE * cos(mlp(method.object, f), t) for t in case.o]
        logits = method.perceptron(x[None])[0]
        experts = [
            [a[i] + o[j] for i, j in CANDIDATES],
            [logits[i] + logits[A + j] for i, j in CANDIDATES],
            list(method.gaussian(parts(x[None]), torch.tensor(CANDIDATES))[0]),
        ]
        torch.testing.assert_close(
            scores, softmax((w + p + 2 * g) / 4 for w, p, g in zip(*experts, strict=True)).log()
        )
        layers, gaussian = (expert[: len(SEEN)] for expert in experts[1:])
        expected["words"] += nll(a, label[0]) + nll(o, label[1])
        expected["layers"] += 0.9 * nll(layers, SEEN.index(label)) + 0.1 * np.mean(
            [nll(layers, k) for k in range(len(SEEN))]
        )
        expected["gaussian"] += nll(gaussian, SEEN.index(label))
    assert case.losses() == pytest.approx(expected)


def test_the_gaussian_does_not_depend_on_the_batches():
    (x, labels), fits = sample(300, SEEN, 200, noise=12), []
    for size in (300, 7, 1):
        gaussian = AdditiveGaussian((3, 4), 200)
        gaussian.fit(lambda n=size: zip(x.split(n), labels.split(n), strict=True), 0.5)
        fits.append(gaussian.state_dict())
    torch.testing.assert_close(fits[1:], [fits[0]] * 2)


def test_the_experts_that_start_from_zero_shot(monkeypatch):
    monkeypatch.setattr(zero_shot, "PAIRS_AT_ONCE", 8)
    case, trained = Case("fusion", experts=["words", "zero-shot", "corrected"]), torch.randn(9, 16)
    method = case.method
    method.prepare_in_batches(lambda: [(Images(x, None), None) for x in trained.split(4)])
    method.correction.prototypes.data.normal_()
    method.weights.copy_(torch.tensor([0, 2, 3, 5]))
    centre = sum(x / x.norm() for x in trained) / 9
    means = torch.cat([case.c.mean(1), case.c.mean(0)])
    moved = means + 0.4 * method.correction.prototypes
    for f, scores in zip(case.images.embedding, case.scores(), strict=True):
        x = f / f.norm() - centre
        y = x + 0.4 * method.correction.images(f) / 16**0.5
        expected = softmax(
            SCALE
            * (x @ (2 * means[i] + 3 * means[A + j]) + 5 * y @ (moved[i] + moved[A + j]) / y.norm())
            for i, j in CANDIDATES
        )
        torch.testing.assert_close(scores, expected.log())


def test_weights_follow_the_evidence_and_stay_at_their_prior_without_it(monkeypatch):
    scores, seen = 2 * torch.randn(4000, 90, 3), torch.arange(90) < 30
    logits = scores @ torch.tensor([1.0, 0.3, -0.2]) + 2 * seen
    truth, prior = torch.multinomial(logits.softmax(1), 1)[:, 0], torch.tensor([0.9, 0.5, 0.3])
    monkeypatch.setattr(stacking, "IMAGES_PER_PAIR", 4000)
    many = stacking.weights(zip(scores.split(999), truth.split(999), strict=True), seen, prior)
    assert many.tolist() == pytest.approx([1, 0.3, 0], abs=0.06) and many[2] == 0
    few = stacking.weights([(scores[:1] / 10, truth[:1])], seen, prior)
    assert few.tolist() == pytest.approx(prior.tolist(), abs=0.03)


def test_more_photos_of_the_same_few_pairs_move_the_weights_no_further():
    scores, truth = torch.randn(40, 9, 2), torch.arange(40) % 4
    seen, prior = torch.arange(9) < 3, torch.tensor([0.5, 0.5])
    once, often = (stacking.weights([(scores, truth)] * n, seen, prior) for n in (1, 50))
    assert often.tolist() == pytest.approx(once.tolist(), abs=1e-3) and once.max() < 0.45


def test_support_is_the_share_of_like_primitives_that_have_the_pair():
    seen = torch.rand(5, 7) < 0.5
    seen[4] = False

    def share(grid, row, column):
        grid, others = grid.double(), [k for k in range(grid.shape[1]) if k != column]
        likeness = torch.cosine_similarity(grid[:, others], grid[:, [column]], dim=0)
        return likeness @ grid[row, others] / likeness.sum() if likeness.any() else 0

    log_prior = support.support(seen)
    for a, o in itertools.product(range(5), range(7)):
        mean = (share(seen, a, o) + share(seen.T, o, a)) / 2
        assert log_prior[a, o] == pytest.approx(0 if seen[a, o] else np.log(float(mean) + 0.1))


def test_support_moves_unseen_pairs_alone_also_on_separate_towers():
    case = Case("fusion", shared_space=False, experts=["layers", "corrected", "support"])
    case.method.weights.copy_(torch.tensor([0, 1]))
    prior = case.method.support[*torch.tensor(CANDIDATES).T]
    assert not prior[: len(SEEN)].any() and prior[len(SEEN) :].all()
    torch.testing.assert_close(case.scores(), prior.log_softmax(0).expand(3, -1))


@pytest.mark.parametrize(("most", "count"), [(4096, 16), (1, 15)])
def test_the_weights_are_fitted_in_the_open_world(project, most, count, monkeypatch):
    offered, weights = [], stacking.weights
    monkeypatch.setattr(validation, "MAX_OTHER_PAIRS", most)
    monkeypatch.setattr(stacking, "weights", lambda *a: offered.append(a[1]) or weights(*a))
    torch.set_default_dtype(torch.float32)
    project.set({"fusion.train.epochs": 1}).including("fusion").stages("train fusion")
    assert offered[-1].tolist() == [True] * 12 + [False] * (count - 12)


def test_an_expert_list_with_nothing_to_train_is_refused(project):
    with pytest.raises(CzslError, match="words or layers"):
        project.set({"fusion.experts": ["gaussian"]}).fit("fusion")


@pytest.mark.parametrize(
    "pairs", [SEEN, [(0, 1), (2, 1), (2, 3), (0, 0)]], ids=["all", "some untrained"]
)
def test_the_probe_is_two_logistic_regressions(pairs):
    case, (x, labels) = Case("probe"), sample(60, pairs)
    case.method.prepare(Images(None, x), Labels(*labels.T, None))
    converged = {"solver": "newton-cholesky", "tol": 1e-14}
    a, o = (LogisticRegression(C=0.003, **converged).fit(x.joined(), side) for side in labels.T)
    p_a, p_o = (
        dict(zip(fit.classes_, fit.predict_proba(case.images.layers.joined()).T, strict=True))
        for fit in (a, o)
    )
    expected = np.stack([p_a.get(i, np.zeros(3)) * p_o.get(j, 0) for i, j in CANDIDATES], 1)
    assert case.scores().exp().numpy() == pytest.approx(expected)
