"""A stage's result belongs to the inputs under which DVC caches it."""

import contextlib
import importlib
import shutil

import pytest
import toy

from czsl.data import checks
from czsl.errors import CzslError


def alone(project, stage):
    """Without `settings` before it."""
    with contextlib.chdir(project.folder):
        importlib.import_module(f"stages.{stage}").main()


@pytest.mark.parametrize("undone", [False, True])
def test_a_table_that_is_saved_while_the_split_runs_stops_it(
    project, own_photos, undone, monkeypatch
):
    table, build = own_photos / "labels.csv", checks.build
    original = table.read_text()

    def saving(*arguments, **options):
        table.write_text(original.replace("red", "tan"))
        if undone:
            table.write_text(original)
        return build(*arguments, **options)

    monkeypatch.setattr(checks, "build", saving)
    with pytest.raises(CzslError, match="would not belong to its inputs"):
        project.set({"datasets.custom.source": str(own_photos)}).stages("download", "split")


@pytest.mark.parametrize(
    ("stage", "change", "output"),
    [
        ("split", {"datasets.custom.columns.object": "attribute"}, "split/manifest.json"),
        ("image_features", {"features.image_size": 40}, "features/images.safetensors"),
        ("text_features", {"compute.precision": "bfloat16"}, "features/text.safetensors"),
    ],
)
def test_a_stage_takes_its_params_from_its_dep(project, stage, change, output):
    expected = (project / f"data/{output}").read_bytes()
    alone(project.set(change), stage)
    assert (project / f"data/{output}").read_bytes() == expected


def changed_by(project, change):
    def written():
        files = project.stages().folder.glob("data/settings/*.json")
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
