"""Each method against its paper's equations, written out for one image at a time."""

import itertools

import pytest
import torch
from literal import (
    ALL,
    ASSIGNMENT,
    CANDIDATES,
    LABELS,
    SCALE,
    SEEN,
    TEST,
    VAL,
    A,
    Case,
    D,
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

pytestmark = pytest.mark.usefixtures("exact")


def cofad_logits(case, f):
    method, x = case.method, [*case.a, *case.o]
    if method.params.clusters:
        centroids = [
            torch.stack([x[i] for i in range(A + O) if ASSIGNMENT[i] == k]).mean(0)
            for k in range(2)
        ]
        above = [sum(u[k] * centroids[k] for k in range(2)) for u in case.inputs["memberships"]]
        x = [method.adjustment(torch.cat(both)) for both in zip(x, above, strict=True)]
    return (
        [SCALE * cos(mlp(method.attribute_disentangler, f), label) for label in x[:A]],
        [SCALE * cos(mlp(method.object_disentangler, f), label) for label in x[A:]],
    )


@pytest.mark.parametrize("clusters", [True, False])
@pytest.mark.parametrize(
    ("rule", "pairs"), [("full", ALL), ("masking", sorted({*SEEN, *VAL, *TEST})), ("discard", SEEN)]
)
def test_cofad_losses(rule, pairs, clusters):
    case = Case(
        "cofad",
        pair_loss=rule,
        clusters=clusters,
        attribute_weight=2,
        object_weight=3,
        pair_weight=5,
    )
    expected = dict.fromkeys(["attribute", "object", "pair"], 0)
    for f, label in zip(case.images.embedding, LABELS, strict=True):
        a, o = cofad_logits(case, f)
        expected["attribute"] += 2 * nll(a, label[0])
        expected["object"] += 3 * nll(o, label[1])
        expected["pair"] += 5 * nll([a[i] + o[j] for i, j in pairs], pairs.index(label))
    assert case.losses() == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["paper", "log"])
def test_cofad_scores(rule):
    case = Case("cofad", scoring=rule)
    for f, scores in zip(case.images.embedding, case.scores(), strict=True):
        a, o = cofad_logits(case, f)
        product = torch.stack([softmax(a)[i] * softmax(o)[j] for i, j in CANDIDATES])
        paper = softmax(a[i] + o[j] for i, j in CANDIDATES) + product
        torch.testing.assert_close(scores, paper if rule == "paper" else product.log())


def decomposed(module, kind, f, prototypes):
    if kind == "mlp":
        return [SCALE * cos(mlp(module, f), t) for t in prototypes]
    outputs, scores = [], []
    for wq, wk, wv in zip(
        *(w.chunk(4) for w in module.attention.in_proj_weight.chunk(3)), strict=True
    ):
        scores.append(softmax((wq @ f) @ (wk @ t) / (D / 4) ** 0.5 for t in prototypes))
        outputs.append(sum(s * (wv @ t) for s, t in zip(scores[-1], prototypes, strict=True)))
    o = module.attention.out_proj.weight @ torch.cat(outputs)
    feature = f + module.ffn(module.norm(f + o))
    return [SCALE * (cos(feature, t) + s) for t, s in zip(prototypes, sum(scores) / 4, strict=True)]


def dpjl_logits(case, side, f, pairs):
    method = case.method
    if side == "text":
        a, o, c = case.a, case.o, [case.c[pair] for pair in pairs]
    else:
        a, o = case.words[:A], case.words[A:]
        c = [method.composition(torch.cat([a[i], o[j]])) for i, j in pairs]
    kind, modules = getattr(method.params, f"{side}_decomposition"), method.sides[side]
    return (
        decomposed(modules.attribute, kind, f, a),
        decomposed(modules.object, kind, f, o),
        [SCALE * cos(f, t) for t in c],
    )


@pytest.mark.parametrize("prototypes", ["both", "text", "visual"])
@pytest.mark.parametrize(
    ("text", "visual"), list(itertools.product(["attention", "mlp"], repeat=2))
)
def test_dpjl_losses(text, visual, prototypes):
    case = Case(
        "dpjl",
        attention_heads=4,
        prototypes=prototypes,
        text_decomposition=text,
        visual_decomposition=visual,
    )
    terms = []
    for f, label in zip(case.images.embedding, LABELS, strict=True):
        p = {}
        for side in ["text", "visual"] if prototypes == "both" else [prototypes]:
            a, o, c = dpjl_logits(case, side, f, SEEN)
            terms += [(f"{side}_attribute", nll(a, label[0])), (f"{side}_object", nll(o, label[1]))]
            terms.append((f"{side}_pair", nll(c, SEEN.index(label))))
            p[side] = softmax(c)
        if prototypes == "both":
            terms.append(
                ("kl", (p["text"] * (p["text"] / p["visual"]).log()).sum().item() / len(LABELS))
            )
    assert case.losses() == pytest.approx(
        {k: sum(v for name, v in terms if name == k) for k, _ in terms}
    )


@pytest.mark.parametrize(
    ("rule", "alpha"),
    [*itertools.product(["paper", "released", "log"], [0, 0.3, 1]), ("released", "unweighted")],
)
def test_dpjl_scores(rule, alpha):
    case = Case("dpjl", attention_heads=4, scoring=rule, alpha=alpha)
    w_t, w_v = (1, 1) if alpha == "unweighted" else (alpha, 1 - alpha)
    inner = softmax if rule == "paper" else torch.stack
    outer = {"paper": lambda x: x, "released": softmax, "log": lambda x: softmax(x).log()}[rule]
    for f, scores in zip(case.images.embedding, case.scores(), strict=True):
        sides = zip(
            *(dpjl_logits(case, side, f, CANDIDATES) for side in ("text", "visual")), strict=True
        )
        a, o, c = (w_t * inner(t) + w_v * inner(v) for t, v in sides)
        expected = [c[k] + outer(a)[i] + outer(o)[j] for k, (i, j) in enumerate(CANDIDATES)]
        torch.testing.assert_close(scores, torch.stack(expected))


def test_dpjl_as_its_authors_have_it():
    case = Case("dpjl", attention_heads=4, follow="authors")
    method, start = case.method, case.words * case.lengths[:, None]
    torch.testing.assert_close(torch.cat([method.visual_attributes, method.visual_objects]), start)
    unsettle(method.sides)

    def attended(module, f, prototypes):
        weights, biases = module.attention.in_proj_weight, module.attention.in_proj_bias
        (wq, wk, wv), (bq, bk, bv) = weights.chunk(3), biases.chunk(3)
        keys = [layer_norm(module.key_norm, t) for t in prototypes]
        query = wq @ layer_norm(module.query_norm, f) + bq
        o, s = attention(query, [wk @ k + bk for k in keys], [wv @ k + bv for k in keys], 4)
        x = f + module.attention.out_proj(o)
        x = x + clip_mlp(module.mlp, x)
        return SCALE * (torch.stack([cos(x, t) for t in prototypes]) + s)

    text, visual = method.sides["text"], method.sides["visual"]
    for f, scores in zip(case.images.embedding, case.scores(), strict=True):
        a, o = (
            softmax((attended(t, f, words) + torch.stack(decomposed(v, "mlp", f, prototypes))) / 2)
            for t, v, words, prototypes in (
                (text.attribute, visual.attribute, case.a, start[:A]),
                (text.object, visual.object, case.o, start[A:]),
            )
        )
        for (i, j), score in zip(CANDIDATES, scores, strict=True):
            composed = method.composition(torch.cat([start[i], start[A + j]]))
            pair = SCALE * (cos(f, case.c[i, j]) + cos(f, composed)) / 2
            torch.testing.assert_close(score, pair + a[i] + o[j])


def test_the_baseline_is_the_nearest_pair_prompt():
    case = Case("baseline")
    expected = [
        [SCALE * cos(f, case.c[pair]) for pair in CANDIDATES] for f in case.images.embedding
    ]
    torch.testing.assert_close(case.scores(), torch.tensor(expected))
