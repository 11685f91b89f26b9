"""Fits that see their rows a batch at a time, and features that stay on disk."""

import numpy as np
import pytest
import torch
from samples import same
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from czsl.features import alignment
from czsl.formats import feature_file
from czsl.model import dataset
from czsl.model.disk_features import DiskFeatures
from czsl.training import loop, train


def test_the_alignment_in_batches_is_scikit_learns_on_all_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 2, (50, 6)).astype("f4"), rng.normal(1, 1, (50, 4)).astype("f4")
    x[:, 2] = 7  # a feature that never varies
    cuts = [slice(0, 1), slice(1, 30), slice(30, 50)]
    found = alignment.fit(lambda: ({"output": x[c]} for c in cuts), (y[c] for c in cuts))
    scaler = StandardScaler().fit(x)
    ridge = Ridge(alpha=1000).fit(scaler.transform(x.astype("f8")), y)
    expected = scaler.mean_, scaler.scale_, ridge.coef_, ridge.intercept_
    for name, array in zip(
        ("mean/output", "std/output", "weight/output", "bias"), expected, strict=True
    ):
        assert found[name] == pytest.approx(array, abs=1e-6)


def test_rows_are_read_from_the_file(tmp_path):
    parts = {"b": torch.rand(9, 2), "a": torch.rand(9, 3), "unread": torch.rand(9, 1)}
    feature_file.write(
        tmp_path / "f", {"val": {n: x[:2] for n, x in parts.items()}, "train": parts}
    )
    chosen = np.array([1, 2, 4, 7, 8])
    stored = DiskFeatures(feature_file.FeatureReader(tmp_path / "f", "train", ["a", "b"], chosen))
    assert (stored.count, list(stored.widths.items())) == (5, [("b", 2), ("a", 3)])
    assert same(stored.to("cpu"), {name: parts[name][chosen] for name in "ab"})
    assert same(stored.rows(torch.tensor([4, 0])), {name: parts[name][[8, 1]] for name in "ab"})
    assert [batch.count for batch in stored.split(2)] == [2, 2, 1]


def test_features_that_do_not_fit_are_never_held_and_give_the_same_model(
    project, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "CLOSED_FORM_BATCH", 40)
    monkeypatch.setattr(train, "MAX_REFERENCES", 40)
    monkeypatch.setattr(feature_file.FeatureReader, "BATCH", 40)
    held = project.copy(tmp_path / "held").stages("align").fit("fusion")
    counts, read = [], feature_file.FeatureReader.read
    monkeypatch.setattr(dataset, "CPU_BYTES", 0)

    def counted(split, wanted=slice(None)):
        counts.append(len(split.chosen[wanted]))
        return read(split, wanted)

    monkeypatch.setattr(feature_file.FeatureReader, "read", counted)
    project.set({"fusion.train.batch_size": 64}).including("fusion").stages("align")
    assert max(counts) == 40
    project.fit("fusion")
    assert 96 not in counts  # the training split's size
    assert same(project.weights("fusion"), held.weights("fusion"))
    assert project.metrics("fusion") == held.metrics("fusion")
