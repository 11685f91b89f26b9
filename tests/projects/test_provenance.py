import contextlib

from czsl.projects import provenance


def test_a_result_has_its_commit_and_what_differed_from_it(project):
    def recorded():
        results = project.fit("baseline").json("data/results/baseline/results.json")
        return results["commit"], results["tree_changed"], results["changed_files"]

    project.fit("baseline").with_dvc()
    commit = project.run("git", "rev-parse", "HEAD").strip()
    for unrelated in ("notes.txt", "metrics/baseline.json"):
        (project / unrelated).write_text("")
    assert recorded() == (commit, False, [])
    (project.set({"seed": 1}) / "methods/new é.py").touch()
    assert recorded() == (commit, True, ["methods/new é.py", "params.yaml"])


def test_outside_a_repository_nothing_is_claimed(tmp_path):
    with contextlib.chdir(tmp_path):
        assert provenance.describe() == {"commit": None, "tree_changed": None, "changed_files": []}
