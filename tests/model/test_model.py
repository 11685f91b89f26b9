"""A model with no pipeline around it."""

import numpy as np
import pytest
import torch
import toy
from samples import CPU, close, same

import czsl
from czsl.backbones import loading
from czsl.data.vocabulary import Vocabulary
from czsl.features import pixels
from czsl.model import saved
from czsl.model.builder import TrainingData, build_model
from czsl.model.classifier import Classifier, DecisionRule
from czsl.model.dataset import Dataset
from czsl.model.description import Settings
from czsl.model.text_prototypes import FrozenText
from czsl.training.loop import fit

SEEN = np.array([(0, 0), (0, 1), (1, 0)])
NAMES = Vocabulary(["red", "blue"], ["ball", "bar"], dict.fromkeys(("train", "val", "test"), SEEN))
LABELS, RNG = SEEN.repeat(8, 0), np.random.default_rng(0)
PICTURES = [toy.draw(*NAMES.names(label), RNG) for label in LABELS]


def untrained(backbone):
    batch = torch.stack([pixels.to_pixels(picture, backbone.image.resize) for picture in PICTURES])
    features = backbone.image(batch)
    record = backbone.record.model_copy(update={"parts": features.widths})
    settings = Settings(method="dpjl", params={"train": {"lr": 0.003, "batch_size": 8}})
    text = FrozenText.encode(backbone.text, NAMES, CPU)
    data = TrainingData(vocabulary=NAMES, backbone=record, text=text)
    return build_model(settings, data, CPU, backbone=backbone), Dataset(LABELS, features)


def test_fit_save_load_and_predict(tiny_clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, rows = untrained(loading.load(tiny_clip))
    curve = fit(model, rows)
    assert sum(curve[-1]["losses"].values()) < sum(curve[0]["losses"].values()) / 2
    assert list(tmp_path.iterdir()) == []
    saved.save(saved.TrainedModel(model, DecisionRule(model.method.scoring)), tmp_path / "model")
    found = czsl.load("model").predict(PICTURES, top_k=1)
    assert (NAMES.find(best[:2] for [best] in found) == LABELS).all(1).mean() > 0.75  # chance: 1/4
    logits = model(rows.parts, model.prototypes([best[:2] for [best] in found]))
    assert [best.score for [best] in found] == pytest.approx(logits.diagonal().tolist(), abs=1e-3)


def test_forward_is_pure_and_known_prototypes_change_nothing(tiny_clip):
    model, rows = untrained(loading.load(tiny_clip))
    known = model.prototypes(np.array([(1, 1), (0, 1), (1, 0), (0, 0)]))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    expected = model(rows.parts, known)[:, [3, 0]]
    names = [("red", "ball"), ("blue", "bar")]
    close(model(rows.parts, model.prototypes(names)), expected)
    close(model(rows.parts, model.prototypes(names, known)), expected)
    assert same(model.state_dict(), before)


def test_a_rule_and_a_bias_leave_the_model_as_it_was(tiny_clip):
    model, rows = untrained(loading.load(tiny_clip))
    paper = model.method.ScoringParams(scoring="paper", alpha=0.5)
    first, second = (Classifier(model, DecisionRule(paper, {"open": bias})) for bias in (0, 2))
    plain, biased = first(rows.parts), second(rows.parts)
    close(biased.scores - plain.scores, 2 * second.choices.unseen.double().expand(24, 4))
    assert torch.equal(plain.logs, biased.logs) and model.method.scoring.scoring == "log"
