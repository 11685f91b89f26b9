"""A stage's result belongs to the inputs under which DVC caches it."""

import shutil
from contextlib import nullcontext

import pytest
import toy
from project import ROOT

from czsl.data import checks
from czsl.errors import CzslError
from czsl.training import loop


@pytest.mark.parametrize("undone", [False, True])
def test_a_table_that_is_saved_while_the_split_runs_stops_it(
    project, own_photos, undone, monkeypatch
):
    table, build = own_photos / "labels.csv", checks.build_manifest
    original = table.read_text()

    def saving(*arguments, **options):
        table.write_text(original.replace("red", "tan"))
        if undone:
            table.write_text(original)
        return build(*arguments, **options)

    monkeypatch.setattr(checks, "build_manifest", saving)
    with pytest.raises(CzslError, match="would not belong to its inputs"):
        project.set({"datasets.custom.source": str(own_photos)}).stages("download", "split")


def test_a_backup_during_the_split_is_no_change(project, own_photos, tmp_path, monkeypatch):
    photo, build = own_photos / "images/001.png", checks.build_manifest
    changed_at = photo.stat().st_ctime_ns

    def backing_up(*arguments, **options):
        (tmp_path / "backup.png").hardlink_to(photo)
        return build(*arguments, **options)

    monkeypatch.setattr(checks, "build_manifest", backing_up)
    project.set({"datasets.custom.source": str(own_photos)}).stages("download", "split")
    assert photo.stat().st_ctime_ns > changed_at


@pytest.mark.parametrize(
    ("change", "before", "stage", "culprit"),
    [
        ({"cofad.train.lr": 0.5}, [], "train cofad", "configure"),
        ({"cofad.eta": 2}, ["configure"], "train cofad", "clusters"),
        ({"seed": 1}, ["align"], "train cofad", "clusters"),
        ({"photos_per_pair": 2}, [], "train cofad", "align"),
        ({"features.image_size": 40}, [], "train cofad", "image_features"),
        ({"backbone": "clip-vit-b-32"}, [], "evaluate cofad", "image_features"),
        ({"evaluation.feasibility": "other.pt"}, [], "evaluate cofad", "graph"),
        ({"cofad.dropout": 0.1}, ["configure"], "evaluate cofad", "train@cofad"),
    ],
)
def test_a_stage_stops_if_its_inputs_were_made_with_other_params(
    trained, change, before, stage, culprit, tmp_path
):
    project = trained("cofad").copy(tmp_path / "project").set(change).alone(*before)
    with pytest.raises(CzslError, match=f"since the {culprit} stage read them"):
        project.alone(stage)


@pytest.mark.parametrize(("change", "stops"), [({"seed": 1}, True), ({"dpjl.alpha": 0.1}, False)])
def test_a_stage_stops_if_one_of_its_params_is_edited_while_it_runs(
    project, change, stops, monkeypatch
):
    shutil.copy(ROOT / "dvc.yaml", project.folder)
    monkeypatch.setattr(loop, "fit_closed_forms", lambda *_: project.set(change))
    with pytest.raises(CzslError, match="to the params") if stops else nullcontext():
        project.stages("train baseline")


def changed_by(project, change):
    def written():
        files = project.stages().folder.glob("data/fingerprints/*.json")
        return {file.stem: file.read_bytes() for file in files}

    before = written()
    change()
    return {stage for stage, content in written().items() if content != before[stage]}


def test_other_weights_in_a_local_folder_rerun_the_features(project, tiny_clip, tmp_path):
    folder = shutil.copytree(tiny_clip.removeprefix("local-dir:"), tmp_path / "clip")
    project.set({"backbone": f"local-dir:{folder}"})
    assert changed_by(project, lambda: (folder / "README.md").write_text("Mine")) == set()
    found = changed_by(project, lambda: toy.write_clip(folder, seed=1))
    assert found == {"image_features", "text_features"}


def test_other_files_in_a_benchmarks_folder_rerun_the_split(project, own_photos):
    project.set({"dataset": "ut-zappos", "datasets.ut-zappos.source.folder": str(own_photos)})
    assert changed_by(project, (own_photos / "images/001.png").unlink) == {"split"}
    (lists := own_photos / "compositional-split-natural").mkdir()
    assert changed_by(project, lambda: (lists / "val_pairs.txt").write_text("a b")) == {"split"}
