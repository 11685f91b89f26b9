"""These tests cover probabilities, acceptance, unfamiliar photos and the sheet that shows them."""

import io
import json
import os
import pickle
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from PIL import Image
from project import FEATURES, Project, edit_model
from scipy import stats
from serving.in_process import run_czsl
from sklearn.metrics.pairwise import cosine_similarity

import czsl
from czsl.curation.comparison import calibration_error
from czsl.data.vocabulary import KINDS
from czsl.errors import CzslError
from czsl.features import ood_references
from czsl.formats.artifacts import read_arrays
from czsl.serving.answers import Answer, LabelPrediction, Prediction, answer_to_json
from czsl.trust import acceptance, calibration
from czsl.trust.acceptance_rule import accepted_columns, lowest_thresholds
from czsl.trust.thresholds import fit_thresholds, limit_to_precision
from czsl.trust.uncertainty import Calibration, pair_probabilities

MODELS = ["models/fusion", "models/cofad", "final/fusion"]


def labelled(folder):
    """Return the paths of a folder's photos, and their labels with a column for the pair."""
    table = pd.read_csv(folder / "labels.csv")
    table["pair"] = table.attribute + " " + table.object
    return [folder / image for image in table.image], table


def test_a_threshold_has_clopper_and_pearsons_bound():
    probabilities = np.linspace(0, 1, 400)
    right = np.random.default_rng(0).random(400) < probabilities**0.2
    table = fit_thresholds(probabilities, right, *[np.arange(400)] * 2)
    assert (np.diff(table) > 0).all() and table.shape[1] > 10
    for threshold, bound in table.T:
        above = right[probabilities >= threshold]
        exact = stats.binomtest(above.sum(), len(above)).proportion_ci().low
        assert bound == pytest.approx(exact - 0.0005, abs=0.00051)


@pytest.mark.parametrize(("count", "vouched"), [(71, False), (72, True)])
def test_few_photos_vouch_for_nothing_even_if_all_are_right(count, vouched):
    answers = np.linspace(0.9, 1, count), np.ones(count, bool), *[np.arange(count)] * 2
    bounds = fit_thresholds(*answers)[1]
    assert (bounds.max() >= 0.95) == vouched


def test_mistakes_that_gather_in_one_pair_count_as_one():
    """Twenty pairs of ten photos, of which one pair is all wrong, are twenty trials."""
    clusters = np.random.default_rng(0).permutation(200) // 10
    [[_], [bound]] = fit_thresholds(np.ones(200), clusters > 0, clusters, np.arange(200))
    assert bound == pytest.approx(stats.binomtest(19, 20).proportion_ci().low, abs=0.001)


def test_the_precision_holds_although_many_thresholds_are_tried():
    """With true probabilities, the precision above t is (1 + t) / 2."""
    rng, broken = np.random.default_rng(0), 0
    for _ in range(300):
        probabilities = rng.uniform(0.5, 1, 1500)
        right = rng.random(1500) < probabilities
        table = fit_thresholds(probabilities, right, *[np.arange(1500)] * 2)
        broken += (table[0, table[1] >= 0.9] < 0.8).any()
    assert 0 < broken <= 0.05 * 300


def test_the_shots_of_one_product_are_one_answer():
    one = np.zeros(72, int)
    assert fit_thresholds(np.ones(72), np.ones(72, bool), one, one)[1].max() < 0.1


@pytest.mark.parametrize("photos", [100, 200, 400, 800, 2000])
@pytest.mark.parametrize("least", [0.7, 0.88])
def test_the_precision_holds_with_five_shots_a_product(photos, least):
    """A product's shots are all right or all wrong. The precision above t is (1 + t) / 2."""
    rng, products, broken = np.random.default_rng(0), np.arange(photos) // 5, 0
    for _ in range(200):
        chances = rng.uniform(least, 1, photos // 5)
        right = rng.random(photos // 5) < chances
        table = fit_thresholds(chances[products], right[products], products, products)
        broken += (table[0, table[1] >= 0.95] < 0.9).any()
    assert broken <= 0.05 * 200


def test_a_bound_is_lowered_to_the_precision_on_other_answers():
    table = np.array([[0.2, 0.5, 0.7, 0.95], [0.6, 0.8, 0.9, 0.99]])
    probabilities, right = np.repeat([0.3, 0.5, 0.6, 0.7, 0.9], 100), np.arange(500) // 100 != 3
    thresholds, bounds = limit_to_precision(table, probabilities, right)
    assert thresholds.tolist() == [0.2, 0.5]
    assert bounds == pytest.approx([0.6, stats.binomtest(300, 400).proportion_ci().low], abs=0.001)


def test_groups_reach_the_thresholds(project, own_photos):
    def vouched():
        path = project.fit("probe") / "data/models/probe/fixed.safetensors"
        return read_arrays(path)["trust/attribute"][1].max()

    alone, table = vouched(), pd.read_csv(own_photos / "labels.csv")
    table.assign(group=table.split + table.attribute).to_csv(own_photos / "labels.csv")
    project.set({"datasets.custom.source": str(own_photos)}).stages(*FEATURES)
    assert alone > 0.8 and vouched() < 0.65


@pytest.mark.parametrize(
    ("attribute_threshold", "accepted"),
    [({"attribute": 0.8}, True), ({"attribute": 0.95}, False), ({}, False)],
)
def test_a_pair_is_accepted_only_with_both_of_its_parts(attribute_threshold, accepted):
    best = Prediction("red", "ball", 0.0, True, 0.9)
    answer = Answer(None, [best], dict.fromkeys(KINDS, LabelPrediction("", 0.9)), False)
    entry = answer_to_json(answer, attribute_threshold | {"object": 0.5, "pair": 0.5})
    assert entry["pair"]["accepted"] == entry["attribute"]["accepted"] == accepted


def test_the_lowest_threshold_that_vouches_is_taken():
    table = [(0.5, 0.8), (0.7, 0.9), (0.9, 0.95)]
    precisions = {"attribute": 0.9, "object": 0.85, "pair": 0.99}
    thresholds = lowest_thresholds(dict.fromkeys(KINDS, table), precisions)
    assert thresholds == {"attribute": 0.7, "object": 0.7}


@pytest.mark.parametrize("unfamiliar", [False, True])
def test_nothing_is_accepted_for_an_unfamiliar_photo(unfamiliar):
    probabilities = dict.fromkeys([*KINDS, "gender"], 0.9)
    accepted = accepted_columns(probabilities, thresholds=probabilities, unfamiliar=unfamiliar)
    assert accepted == dict.fromkeys(probabilities, not unfamiliar)


def test_the_reported_acceptance_by_hand():
    table = torch.tensor([[0.5], [0.9]], dtype=torch.float64)
    fitted = Calibration(*[torch.empty(0)] * 5, attribute=table, object=table, pair=table)
    probabilities = np.array([[0.9, 0.9, 0.8], [0.9, 0.4, 0.6], [0.9, 0.9, 0.9], [0.1, 0.9, 0.1]])
    right = np.array([[1, 1, 1], [0, 1, 0], [1, 1, 1], [1, 1, 1]], bool)
    figures = acceptance.measure(fitted, probabilities, right, np.array([0, 0, 1, 0], bool))
    assert figures["attribute"]["asked"]["0.9"] == {"images": 2, "accepted": 50, "precision": 50}
    assert figures["pair"]["asked"]["0.9"] == {"images": 1, "accepted": 25, "precision": 100}
    assert figures["pair"]["asked"]["0.95"] == {"images": 0, "accepted": 0, "precision": None}
    assert figures["pair"]["curve"] == [{"images": 3, "accepted": 75, "precision": 66.67}]


@pytest.mark.parametrize("sharpness", [0.01, 1, 30])
def test_the_temperature_and_the_bias_are_recovered(sharpness):
    torch.manual_seed(0)
    true, unseen = 3 * torch.randn(6000, 20), (torch.arange(20) > 9).float()
    labels, logs = torch.multinomial(true.softmax(1), 1)[:, 0], sharpness * (true - unseen)
    best = true.argmax(1)
    softmax = calibration._fit_softmax(logs, best, best == labels, unseen, fit_bias=True)
    recovered = pair_probabilities(logs, unseen, softmax)
    assert (recovered - true.softmax(1)).abs().max(1).values.mean() < 0.03


def test_the_calibration_error_by_hand():
    probabilities, right = np.array([0.95, 1.0, 0.55, 0.55]), np.array([True, False, True, True])
    assert calibration_error(probabilities, right) == pytest.approx((0.95 + 0.9) / 4)


@pytest.mark.parametrize("name", MODELS)
def test_probabilities_hold_on_new_photos(shop, new_photos, name):
    files, truth = labelled(new_photos)
    tagged = czsl.load(shop / f"data/{name}").tag(files, top_k=16, accept=0.6)
    for kind in KINDS:
        predicted = pd.DataFrame([entry[kind] for entry in tagged])
        right = predicted.name == truth[kind]
        # Val has only two unseen pairs, which tell nothing of test's two.
        alike = ~truth.pair.isin(["blue pole", "yellow frame"]) | ("final" in name)
        excess = predicted.probability[alike].mean() - right[alike].mean()
        assert abs(excess) < 0.1
        assert right[alike & predicted.accepted].mean() >= 0.6
    for entry in tagged:
        best, shares = entry["predictions"][0], [p["probability"] for p in entry["predictions"]]
        assert entry["pair"]["name"] == f"{best['attribute']} {best['object']}"
        assert entry["pair"]["probability"] == shares[0] and sum(shares) == pytest.approx(1)
        assert shares[0] <= min(entry[kind]["probability"] for kind in KINDS)
        assert "cofad" in name or shares == sorted(shares, reverse=True)


def test_unfamiliar_is_far_from_the_five_nearest_training_photos(shop, photos, new_photos):
    model, (files, truth) = czsl.load(shop / "data/models/fusion"), labelled(photos)
    train, val = (model.embed(np.array(files)[truth.split == s]) for s in ("train", "val"))

    def nearness(embeddings):
        cosines = cosine_similarity(embeddings, train)
        return np.sort(cosines)[:, -5:].mean(1)

    noise = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
    pictures = [*labelled(new_photos)[0], *map(Image.fromarray, noise)]
    tagged, expected = model.tag(pictures, accept=0.1), nearness(model.embed(pictures))
    marked = [entry["unfamiliar"] for entry in tagged]
    to_train, to_decoys = (
        cosine_similarity(model.embed(pictures), others).max(1)
        for others in (train, model.embed(ood_references.pictures()))
    )
    far = 1 - expected > (1 + 5 / 80) * (1 - nearness(val).min())  # val has 80 photos
    assert marked == list(far | (to_decoys > to_train)) and any(marked)
    assert [entry["attribute"]["accepted"] for entry in tagged if entry["unfamiliar"]] == [
        False
    ] * sum(marked)


@pytest.mark.parametrize("tuning", ["heads", "adapters"])
def test_a_blank_is_unfamiliar_even_among_photos_of_its_colour(trained, tuning):
    model = czsl.load(trained("cofad", tuning) / "data/models/cofad")
    assert model.tag(Image.new("RGB", (50, 40), (125, 125, 125)))[0]["unfamiliar"]


@pytest.mark.slow
def test_a_real_backbone_marks_blanks_and_noise(toy_params, new_photos, tmp_path):
    real = {"backbone": "dinov2-minilm", "features.image_size": 112, "methods": ["probe"]}
    project = Project(tmp_path).set(toy_params | real).stages(*FEATURES).fit("probe")
    model = czsl.load(project / "data/models/probe")
    noise = np.random.default_rng(0).integers(256, size=(5, 112, 112, 3), dtype=np.uint8)
    odd = [Image.new("RGB", (64, 64), colour) for colour in ("white", "black", "orange")]
    assert all(entry["unfamiliar"] for entry in model.tag([*odd, *map(Image.fromarray, noise)]))
    assert np.mean([entry["unfamiliar"] for entry in model.tag(labelled(new_photos)[0])]) <= 0.05


@pytest.mark.slow
def test_a_model_of_shoes_marks_other_goods(toy_params, shared_data, tmp_path):
    (tmp_path / "images").symlink_to(shared_data / "shoes/images")
    pd.read_csv(shared_data / "shoes/labels.csv")[::3].to_csv(tmp_path / "labels.csv")
    real = {"backbone": "dinov2-minilm", "features.image_size": 112, "methods": ["probe"]}
    real["datasets.custom.source"] = str(tmp_path)
    project = Project(tmp_path / ".project").set(toy_params | real).stages(*FEATURES).fit("probe")
    others = pd.read_csv(shared_data / "fashion/labels.csv")
    others = others[others.object.isin(["Caps", "Tops", "Backpacks"])].image[::6]
    tagged = czsl.load(project / "data/models/probe").tag(
        shared_data / "fashion" / i for i in others
    )
    assert len(tagged) > 50 and np.mean([entry["unfamiliar"] for entry in tagged]) >= 0.95


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"accept": 0.999}, "fusion cannot vouch for a precision of 0.999, only for 0."),
        ({"accept": 0.5, "pairs": ["red ball"]}, "do not hold with given pairs"),
        ({"accept": 0.5, "add_objects": ["hat"]}, "or new words"),
    ],
)
def test_without_a_threshold_nothing_is_accepted(shop, photos, options, reason, capsys):
    tagged = czsl.load(shop / "data/models/fusion").tag(labelled(photos)[0][:40], **options)
    assert not any(entry[kind]["accepted"] for entry in tagged for kind in KINDS)
    assert capsys.readouterr().err.count(reason) == 1


def test_the_python_interface(shop, photos):
    model, path = czsl.load(shop / "data/models/fusion"), photos / "images/001.png"
    [[best]] = model.predict(path, 1)
    assert tuple(best) == (best.attribute, best.object, best.score, best.seen, best.probability)
    assert pickle.loads(pickle.dumps(best)).probability == best.probability > 0
    with path.open("rb") as file:
        for image in (path.read_bytes(), file, [file], io.BytesIO(path.read_bytes())):
            [tagged] = model.tag(image)
            assert tagged["image"] is None
            assert tagged["pair"]["probability"] == pytest.approx(best.probability, abs=1e-4)
    with path.open() as file, pytest.raises(CzslError, match="open for bytes"):
        model.tag(file)
    with pytest.raises(CzslError, match="between 0 and 1"):
        model.tag(path, accept=95)
    first, same, other = model.embed([path, path.read_bytes(), photos / "images/200.png"])
    assert first @ same == pytest.approx(1, abs=1e-4) and first @ other < 0.99
    assert model.embed([]).shape == (0, len(first))


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_the_output_has_a_row_for_each_photo_and_no_formula(shop, photos, suffix, tmp_path):
    model = shutil.copytree(shop / "data/models/fusion", tmp_path / "model")
    edit_model(model, '"red"', '"=1+1"')
    for name in ("=a.png", "é\x07.png", os.fsdecode(b"\xe9.png")):
        shutil.copy(photos / "images/020.png", tmp_path / name)
    (tmp_path / "broken.png").touch()
    command = "predict", model, ".", "--accept", "0.8", "--output", f"out{suffix}"
    output = run_czsl(*command, "--json", cwd=tmp_path, ok=False)
    expected = json.JSONDecoder().raw_decode(output)[0][0]
    if suffix == ".csv":
        table, guard = pd.read_csv(tmp_path / "out.csv"), "'"
    else:
        sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
        assert {cell.data_type for row in sheet for cell in row} == {"s", "n", "b"}
        table, guard = pd.read_excel(tmp_path / "out.xlsx"), ""
    assert list(table.image[[0, 1, 3]]) == [f"{guard}=a.png", "broken.png", r"\udce9.png"]
    assert table.attribute[0] == f"{guard}=1+1" and "not an image" in table.error[1]
    assert table.object_accepted[0] == expected["object"]["accepted"]
    assert table.object_probability[0] == round(expected["object"]["probability"], 4)
