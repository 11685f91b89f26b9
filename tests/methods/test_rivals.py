"""Troika, DFSP and CAMS against their equations, one image and one token at a time."""

import pandas as pd
import pytest
import torch
import toy
from literal import (
    CANDIDATES,
    LABELS,
    SCALE,
    SEEN,
    A,
    Case,
    O,
    attention,
    clip_mlp,
    cos,
    layer_norm,
    mlp,
    nll,
    softmax,
    unsettle,
)
from project import FEATURES, Project
from samples import close

from czsl.backbones.text import PromptBatch
from czsl.layers import transformer
from czsl.methods import troika
from czsl.model import dataset, prompts
from czsl.pipeline.settings import resolve_all

RIVALS = ("troika", "dfsp", "cams")
HEAD = 8  # so that the small case has several heads


@pytest.fixture
def case(exact, monkeypatch):
    monkeypatch.setattr(transformer, "HEAD_WIDTH", HEAD)

    def build(name, **params):
        built = Case(name, **params)
        unsettle(built.method)
        return built

    return build


def read(module, query, tokens, heads=None):
    keys, values = zip(*(module.key_value(token).chunk(2) for token in tokens), strict=True)
    return attention(query, keys, values, heads or len(query) // HEAD)[0]


def block(module, tokens, others=None, heads=None):
    own = [layer_norm(module.norm, x) for x in tokens]
    source = own if others is None else [layer_norm(module.other_norm, x) for x in others]
    mixed = [
        x + module.out(read(module, module.query(normed), source, heads))
        for x, normed in zip(tokens, own, strict=True)
    ]
    return [x + clip_mlp(module.mlp, x) for x in mixed]


def three_paths(rule, a, o, c):
    product = torch.stack([softmax(a)[i] * softmax(o)[j] for i, j in CANDIDATES])
    if rule == "log":
        return torch.stack(c) + product.log()
    return (softmax(c) if rule == "paper" else torch.stack(c)) + product


def troika_logits(case, n, pairs):
    method, f = case.method, case.images.embedding[n]
    tokens = [layer_norm(method.norm, x @ case.image_head) for x in case.images.tokens[-1][n]]

    def pulled(t):
        q = t
        for layer in method.layers:
            q = q + layer.out(read(layer, layer.query(q), tokens))
            q = q + clip_mlp(layer.mlp, q)
        return t + method.strength * q

    return (
        [SCALE * cos(mlp(method.attribute, f), pulled(t)) for t in case.a],
        [SCALE * cos(mlp(method.object, f), pulled(t)) for t in case.o],
        [SCALE * cos(f, pulled(case.c[pair])) for pair in pairs],
    )


def test_troika_losses(case):
    case = case("troika", primitive_weight=0.3)
    expected = dict.fromkeys(["attribute", "object", "pair"], 0)
    for n, label in enumerate(LABELS):
        a, o, c = troika_logits(case, n, SEEN)
        expected["attribute"] += 0.3 * nll(a, label[0])
        expected["object"] += 0.3 * nll(o, label[1])
        expected["pair"] += nll(c, SEEN.index(label))
    assert case.losses() == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["paper", "released", "log"])
def test_troika_scores_in_chunks(case, rule, monkeypatch):
    monkeypatch.setattr(troika, "PULLED_AT_ONCE", 3 * len(LABELS))
    case = case("troika", layers=3, scoring=rule)
    for n, found in enumerate(case.scores()):
        torch.testing.assert_close(found, three_paths(rule, *troika_logits(case, n, CANDIDATES)))


def with_each_primitive(pairs):
    attributes = [[pair for pair in pairs if pair[0] == i] for i in range(A)]
    return attributes + [[pair for pair in pairs if pair[1] == j] for j in range(O)]


def dfsp_logits(case, n, pairs):
    method, f = case.method, case.images.embedding[n]
    means = [sum(case.states[p] for p in own) / len(own) for own in with_each_primitive(pairs)]
    memory = method.mix.weight @ torch.stack([method.widen(x) for mean in means for x in mean])
    tokens = block(method.image_block, block(method.cross, case.images.tokens[-1][n], memory))
    feature = 0.8 * f + 0.2 * tokens[0] @ case.image_head
    ends = [block(method.text_block, case.states[pair])[-1] @ case.text_head for pair in pairs]
    return [
        SCALE * cos(feature, 0.8 * case.outputs[pair] + 0.2 * end)
        for pair, end in zip(pairs, ends, strict=True)
    ]


def test_dfsp_losses(case):
    case = case("dfsp", dropout=0)
    case.method.train()
    expected = dict.fromkeys(["fused", "plain", "attribute", "object"], 0)
    for n, label in enumerate(LABELS):
        plain = {pair: SCALE * cos(case.images.embedding[n], case.outputs[pair]) for pair in SEEN}
        means = [sum(map(plain.get, own)) / len(own) for own in with_each_primitive(SEEN)]
        expected["fused"] += nll(dfsp_logits(case, n, SEEN), SEEN.index(label))
        expected["plain"] += 0.1 * nll(plain.values(), SEEN.index(label))
        expected["attribute"] += 0.01 * nll(means[:A], label[0])
        expected["object"] += 0.01 * nll(means[A:], label[1])
    assert case.losses() == pytest.approx(expected)


def test_dfsp_scores_from_chunks_of_prompts(case):
    case = case("dfsp")
    for n, found in enumerate(case.scores()):
        torch.testing.assert_close(found, torch.stack(dfsp_logits(case, n, CANDIDATES)))


def test_dfsp_scores_candidates_that_lack_a_primitive(case):
    case, pairs = case("dfsp"), SEEN[:2]
    assert case.method.scorer(case.text(pairs), torch.tensor(pairs))(case.images).isfinite().all()


def cams_logits(case, n, pairs):
    method, layer, z = case.method, case.method.attention, list(case.method.latents)
    for tokens in case.images.tokens:
        source = [layer_norm(layer.norm, x) for x in tokens[n]]
        for k, latent in enumerate(z):
            q = layer.query(layer_norm(layer.norm, latent))
            y = read(layer, q, source)
            gated = latent + layer.out(torch.sigmoid(layer.query_gate(q) * layer.value_gate(y)) * y)
            z[k] = gated + clip_mlp(layer.mlp, gated)
    a, o, c = (
        project(layer_norm(method.norm, sum(block(space, z, heads=8)) / len(z)))
        for space, project in zip(method.spaces, method.projections, strict=True)
    )
    prompts = [case.c[pair] for pair in pairs]
    sides = (a, case.a), (o, case.o), (c, prompts), (case.images.embedding[n], prompts)
    return [[method.learned_scale[0] * cos(f, t) for t in own] for f, own in sides]


def test_cams_losses(case):
    case = case("cams", blocks=3, latents=2)
    expected = dict.fromkeys(["attribute", "object", "pair", "global"], 0)
    for n, label in enumerate(LABELS):
        a, o, c, g = cams_logits(case, n, SEEN)
        expected["attribute"] += 0.5 * nll(a, label[0])
        expected["object"] += 0.5 * nll(o, label[1])
        expected["pair"] += nll(c, SEEN.index(label))
        expected["global"] += nll(g, SEEN.index(label))
    assert case.losses() == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["released", "log"])
def test_cams_scores(case, rule):
    case = case("cams", blocks=3, latents=2, beta=0.7, scoring=rule)
    for n, found in enumerate(case.scores()):
        a, o, c, g = cams_logits(case, n, CANDIDATES)
        mixed = [0.3 * own + 0.7 * whole for own, whole in zip(c, g, strict=True)]
        torch.testing.assert_close(found, three_paths(rule, a, o, mixed))


@torch.no_grad()
def test_the_last_tokens_lead_to_the_towers_own_outputs(backbone):
    image, text = backbone.image, backbone.text
    parts = image(torch.randint(256, (2, 3, *image.geometry.size), dtype=torch.uint8), 2)
    *_, earlier, last = (part for name, part in parts.items() if name.startswith("tokens"))
    assert earlier.shape == last.shape and not torch.equal(earlier, last)
    if image.project:
        close(image.project(last)[:, 0], parts["output"])
    prefix = text.pieces("a photo of")
    some = PromptBatch.of(prefix, torch.stack([prefix[:2], prefix[1:]]))
    if text.ending:
        output, states = text.encode_states(some)
        close(output, text.encode_prompts(some))
        close(text.ending.project(states), output)


@pytest.mark.parametrize("kind", ["SigLIP", "dinov2"])
def test_the_rivals_run_on_other_families(kind, toy_params, tmp_path):
    changes = {"backbone": toy.BACKBONES[kind](tmp_path / "weights"), "methods": list(RIVALS)}
    project = Project(tmp_path).set(toy_params | changes).stages(*FEATURES)
    for method in RIVALS:
        curve = project.fit(method).json(f"data/results/{method}/results.json")["training"]
        assert sum(curve[-1]["losses"].values()) < sum(curve[0]["losses"].values())


@pytest.mark.parametrize("method", RIVALS)
def test_held_tokens_and_chunks_change_no_score(project, method, monkeypatch):
    def scores():
        top = pd.read_csv(project.stages(f"evaluate {method}") / predictions)
        return torch.tensor(top.score.to_numpy()).float()

    predictions = f"data/results/{method}/predictions.csv"
    project.set({f"{method}.train.epochs": 1}).fit(method)
    expected = scores()
    monkeypatch.setattr(dataset, "CPU_BYTES", 0)
    monkeypatch.setattr(prompts, "STATES_AT_ONCE", 20)
    torch.testing.assert_close(scores(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("dataset", "troika_rate", "cams_adapters"),
    [("mit-states", 1e-4, (8, 128)), ("ut-zappos", 5e-4, (9, 64)), ("cgqa", 3.125e-6, (12, 128))],
)
def test_auto_is_the_authors_value(dataset, troika_rate, cams_adapters, tmp_path):
    project = Project(tmp_path).set(
        {"dataset": dataset, "methods": [*RIVALS], "tuning": "adapters"}
    )
    found = {m: own.model_dump() for m, (own, _) in resolve_all(project / "params.yaml").items()}
    assert found["troika"]["params"]["train"]["lr"] == troika_rate
    assert (
        found["cams"]["adapters"]["blocks"],
        found["cams"]["adapters"]["width"],
    ) == cams_adapters
    assert (found["dfsp"]["tuning"], found["dfsp"]["adapters"]) == ("prompts", None)
