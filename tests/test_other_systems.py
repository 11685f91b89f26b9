"""What differs on Windows, on a Mac, over SSH, or inside another program."""

import ntpath
import os
import sys
import threading
import tomllib
import warnings

import pytest
from packaging.requirements import Requirement
from PIL import PngImagePlugin
from project import ROOT, Project, run

from czsl.curation.review import server
from czsl.data.labels.benchmark_layout import portable_name
from czsl.data.photos import opening
from czsl.errors import CzslError
from czsl.projects import ignoring
from czsl.serving import bundle


@pytest.mark.parametrize(
    ("system", "is_required"),
    [
        ({"python_version": "3.14", "sys_platform": "win32"}, True),
        ({"python_version": "3.15", "sys_platform": "linux"}, False),
        ({"python_version": "3.12", "sys_platform": "darwin"}, False),
    ],
)
def test_onnxruntime_is_required_only_where_it_has_wheels(system, is_required):
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [marker] = (x.marker for x in map(Requirement, lines) if x.name == "onnxruntime")
    assert marker.evaluate(system) == is_required


def test_a_bundle_asks_for_onnxruntime(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(CzslError, match="pip install onnxruntime"):
        bundle.create("any-model", tmp_path / "bundle")


def test_photos_on_another_drive(monkeypatch, capsys):
    with monkeypatch.context() as windows:
        windows.setattr(os.path, "relpath", ntpath.relpath)
        ignoring.ignore("D:/photos", "C:/project")
    assert capsys.readouterr().err == ""


def test_redirected_output_is_utf8(tmp_path):
    assert "проект" in run("czsl", "init", tmp_path / "проект", PYTHONIOENCODING="cp1252")


def test_a_benchmarks_file_names_suit_windows():
    odd = ["what?.jpg", 'a "b".jpg', "a:b.jpg", "x" * 230 + ".jpg", "x" * 231 + ".jpg"]
    names = set(map(portable_name, odd))
    assert len(names) == len(odd)
    assert all(name[:-4].isalnum() and len(name) < 50 and name.endswith(".jpg") for name in names)
    assert portable_name("a b%20+c,d.jpg") == "a b%20+c,d.jpg"


def test_git_leaves_the_line_ends_of_outputs_alone(tmp_path):
    project = Project(tmp_path / "project").with_dvc()
    outputs = ["metrics/final/fusion.json", "plots/open.csv", "drawn-split.csv"]
    for name in outputs:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(b"one\ntwo\n")
    project.commit().run("git", "clone", "--config", "core.autocrlf=true", ".", tmp_path / "clone")
    assert b"\r\n" in (tmp_path / "clone/params.yaml").read_bytes()
    assert {(tmp_path / "clone" / name).read_bytes() for name in outputs} == {b"one\ntwo\n"}


def test_pillows_limits_and_warnings_stay_the_host_programs(photos):
    filters = list(warnings.filters)
    opening.decode((photos / "images/001.png").read_bytes(), "photo")
    assert warnings.filters == filters and PngImagePlugin.MAX_TEXT_CHUNK == 2**20
    with opening._PILLOW_SETTINGS:  # as if another thread were decoding
        warnings.filterwarnings("ignore", "the host's own")
    assert warnings.filters[1:] == filters


@pytest.mark.parametrize("has_desktop", [False, True])
def test_the_review_never_waits_for_a_browser(has_desktop, monkeypatch):
    opened, closed = threading.Event(), threading.Event()
    monkeypatch.setattr(server.webbrowser, "open", lambda _: opened.set() or closed.wait(30))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(os, "environ", {"DISPLAY": ":0"} if has_desktop else {})
    before = threading.active_count()
    server._open_browser("the page")
    assert threading.active_count() == before + has_desktop
    assert opened.wait(10 * has_desktop) == has_desktop
    closed.set()
