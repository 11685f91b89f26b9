"""The split that survives growth, a split given for some rows, and split.csv."""

import copy
import itertools
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import Project

from czsl.config.params import Splitting
from czsl.data import checks
from czsl.data.labels import custom
from czsl.data.manifest import Manifest
from czsl.data.splits import stable_split
from czsl.data.splits.stable_split import Group
from czsl.errors import CzslError

STABLE = Splitting()


def draw(pairs, seed=0):
    groups = [Group(str(i), pairs=Counter([pair])) for i, pair in enumerate(pairs)]
    return stable_split.generate(groups, Splitting(seed=seed))[0]


def catalogue(rng, count, a=12, o=15, concentration=0.3):
    """Draw long-tailed labels: many pairs are absent, and some primitives have only one."""
    shares = np.outer(rng.dirichlet(np.ones(a)), rng.dirichlet(np.ones(o))).ravel()
    shares *= rng.gamma(concentration, size=a * o)
    return [(f"a{i // o}", f"o{i % o}") for i in rng.choice(a * o, count, p=shares / shares.sum())]


@pytest.mark.parametrize("growth", ["photos", "pairs", "attribute"])
@pytest.mark.parametrize("seed", range(20))
def test_a_tenth_more_moves_at_most_a_fiftieth(growth, seed):
    rng = np.random.default_rng(seed)
    pairs = catalogue(rng, 880)
    old, new = pairs[:800], pairs[800:]
    if growth == "pairs":
        absent = sorted(set(itertools.product(*map(set, zip(*old, strict=True)))) - set(old))
        new = [absent[i] for i in rng.choice(rng.choice(len(absent), 10), 80)]
    elif growth == "attribute":
        new = [("new", obj) for _, obj in new]
    assert (draw(old, seed) != draw(old + new, seed)[:800]).mean() <= 0.02


@pytest.mark.parametrize("colours", [1, 3], ids=["most have one colour", "most have several"])
@pytest.mark.parametrize("seed", range(20))
def test_products_that_gain_colours_move_at_most_a_hundredth(colours, seed):
    rng = np.random.default_rng(seed)
    pairs = catalogue(rng, 400)
    old = [Group(str(i), pairs=Counter({pair: 2})) for i, pair in enumerate(pairs)]

    def recoloured(groups, count):
        groups = copy.deepcopy(groups)
        for i in rng.choice(len(groups), count):
            groups[i].pairs[pairs[rng.integers(400)][0], pairs[i][1]] += 2
        return groups

    def places(groups):
        split, aside = stable_split.generate(groups, Splitting(seed=seed))
        own = ((i, pair) for i, group in enumerate(groups) for pair in group.pairs)
        return {key: "unused" if key in aside else split[key[0]] for key in own}

    old = recoloured(old, 400 * (colours - 1))
    before, after = places(old), places(recoloured(old, 40 * colours))
    assert np.mean([after[key] != place for key, place in before.items()]) <= 0.01


def test_where_most_products_have_several_colours_their_order_does_not_matter():
    rng = np.random.default_rng(0)
    own = [[(f"a{a}", obj) for a in rng.choice(12, 3)] for _, obj in catalogue(rng, 200)]
    groups = ([Group(str(i), pairs=Counter(p[::s])) for i, p in enumerate(own)] for s in (1, -1))
    (first, aside), (second, other) = (stable_split.generate(each, STABLE) for each in groups)
    assert (first == second).all() and aside == other


@pytest.mark.parametrize("large", range(9))
def test_a_pair_with_most_of_the_photos_leaves_half_to_train_on(large):
    pairs = list(itertools.product(["red", "green", "blue"], ["ball", "bar", "pole"]))
    for seed in range(5):
        assert (draw(pairs * 12 + [pairs[large]] * 188, seed) == 0).mean() >= 0.5


@given(st.integers(0, 10**6), st.integers(3, 7), st.integers(3, 7), st.booleans())
def test_it_is_compositional(seed, a, o, mixed_groups):
    labels = np.random.default_rng(seed).integers((a, o), size=(6 * a * o, 2))
    pairs, joined = [(str(i), str(j)) for i, j in labels], 20 * mixed_groups
    group_of = np.r_[np.arange(joined) // 2, np.arange(joined // 2, len(pairs) - joined // 2)]
    groups = [Group(str(number)) for number in range(group_of[-1] + 1)]
    for pair, number in zip(pairs, group_of, strict=True):
        groups[number].pairs[pair] += 1
    places, aside = stable_split.generate(groups, Splitting(seed=seed))
    split = np.where(
        [own in aside for own in zip(group_of, pairs, strict=True)], 3, places[group_of]
    )
    train, val, test = ({tuple(pair) for pair in labels[split == i]} for i in range(3))
    assert val - train and test - train and (mixed_groups or not (val - train) & (test - train))
    assert val & train and test & train
    assert all(set(labels[split == 0, side]) == set(labels[:, side]) for side in range(2))


def test_its_shares_are_those_asked_for():
    pairs = list(itertools.product(map(str, range(30)), repeat=2)) * 10
    split, unseen = draw(pairs).reshape(10, -1), Splitting().unseen
    assert [(split == s).all(0).mean() for s in (1, 2)] == pytest.approx([unseen] * 2, abs=0.03)
    seen = split[:, (split == 0).any(0)]
    assert [(seen == s).mean() for s in (1, 2)] == pytest.approx([0.12] * 2, abs=0.015)


def test_data_that_cannot_be_split_says_why():
    with pytest.raises(CzslError, match="none can be held out"):
        draw([("a", "x"), ("b", "y"), ("c", "z")] * 9)
    with pytest.raises(CzslError, match="one to spare"):
        draw(list(itertools.product("abc", "xyz")))


def splits(folder, table, params=STABLE):
    table.to_csv(folder / "labels.csv", index=False)
    manifest = checks.build_manifest("custom", folder, custom.read(folder), params)
    return table.image.map({row.image: row.split for row in manifest.rows()})


def test_names_order_and_new_shots_move_nothing(own_photos):
    table = pd.read_csv(own_photos / "labels.csv").drop(columns="split")
    before = splits(own_photos, table)
    (own_photos / "images").rename(own_photos / "moved")
    table["image"] = table.image.str.replace("images", "moved")
    table["attribute"] = table.attribute.str.upper()
    assert splits(own_photos, table[::-1]).sort_index().equals(before)
    table["group"] = table.index // 4
    grouped, first_shots = splits(own_photos, table), table[table.index % 4 < 3]
    assert (grouped.groupby(table.group).nunique() == 1).all()
    assert splits(own_photos, first_shots).equals(grouped[first_shots.index])


def test_rows_that_have_a_split_keep_it_and_unseen_pairs_stay_unseen(own_photos):
    table = pd.read_csv(own_photos / "labels.csv")
    given, free = table.split.copy(), table.index % 3 == 0
    table.loc[free, "split"] = None
    found = splits(own_photos, table)
    unseen = given.groupby([table.attribute, table.object]).transform("nunique") == 1
    assert found[~free | unseen].equals(given[~free | unseen])
    assert set(found[free & ~unseen]) == {"train", "val", "test"}


def test_a_test_set_alone_can_be_given_and_takes_its_groups_along(own_photos):
    table = pd.read_csv(own_photos / "labels.csv").assign(group=lambda t: t.index // 2)
    table["split"] = np.where(table.index % 16 == 0, "test", "")
    found = splits(own_photos, table)
    assert set(found[table.index % 16 < 2]) == {"test"} and (found == "train").mean() > 0.3


def test_the_order_of_a_products_rows_does_not_matter(own_photos):
    table = pd.read_csv(own_photos / "labels.csv").drop(columns="split")
    table["group"] = np.where(table.index % 4, table.index, table.index % 64)
    assert splits(own_photos, table[::-1]).sort_index().equals(splits(own_photos, table))


def test_photos_keep_their_split_when_every_product_gains_colours(own_photos, toy_params, tmp_path):
    table = pd.read_csv(own_photos / "labels.csv").drop(columns="split")
    table["group"] = table.index % 64
    project = Project(tmp_path / "project").set(toy_params)
    project.set({"datasets.custom.source": str(own_photos)})

    def drawn(rows):
        rows.to_csv(own_photos / "labels.csv", index=False)
        project.stages("download", "split")
        return pd.read_csv(project / "data/split/split.csv", index_col="image")

    before = drawn(table[table.index // 64 == table.index // 4 % 4])
    after = drawn(table)
    assert after.split[before.index].equals(before.split)
    assert after.query("split != 'unused'").groupby("group").split.nunique().max() == 1
    (project / "drawn-split.csv").unlink()
    assert (drawn(table).split[before.index] != before.split).mean() > 0.1


def test_split_csv_is_a_table_that_gives_the_same_split(own_photos, toy_params, tmp_path):
    table = pd.read_csv(own_photos / "labels.csv").drop(columns="split")
    table = table.replace({"red": "=1+1", "bar": "-é, x"}).assign(group=table.index // 2)
    table.to_csv(own_photos / "labels.csv", index=False)
    project = Project(tmp_path / "project").set(toy_params)
    project.set({"datasets.custom.source": str(own_photos)}).stages("download", "split")
    text = (project / "data/split/split.csv").read_text("utf-8-sig")
    assert text.startswith("image,attribute,object,split,group\n") and ",'=1+1," in text
    shutil.copy(project / "data/split/split.csv", own_photos / "labels.csv")
    again = checks.build_manifest("custom", own_photos, custom.read(own_photos), Splitting(seed=9))
    assert again.rows() == Manifest.read(project / "data/split/manifest.json").rows()
