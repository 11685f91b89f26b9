import functools
import os
import shutil

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side, a core each
os.environ.pop("CZSL_STORE", None)

import open_clip
import pretend_cuda
import pytest
import torch
import toy
from filelock import FileLock
from hypothesis import settings
from project import FEATURES, ROOT, Project, takes_steps

from czsl.backbones import loading
from czsl.config import method_files

# Reading its vocabulary takes most of the time that loading a toy CLIP does.
open_clip.factory.SimpleTokenizer = functools.cache(open_clip.SimpleTokenizer)

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--pretend-gpu", action="store_true", help="see tests/pretend_cuda.py")


def pytest_configure(config):
    if config.getoption("--pretend-gpu"):
        pretend_cuda.install()


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Build a folder once for all of the test processes."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if {"PYTEST_XDIST_WORKER", "CZSL_GPU_CHECK"} & os.environ.keys() else base

    def build(name, make):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                shutil.rmtree(base / name, ignore_errors=True)
                make(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return build


@pytest.fixture(scope="session")
def photos(once):
    return once("photos", toy.write_photos)


@pytest.fixture
def own_photos(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


@pytest.fixture(scope="session")
def tiny_clip(once):
    return f"local-dir:{once('clip', lambda folder: toy.write_clip(folder, steps=250))}"


@pytest.fixture(scope="session")
def toy_params(photos, tiny_clip):
    return {
        "dataset": "custom",
        "datasets.custom.source": str(photos),
        "datasets.custom.lr": 0.003,
        "backbone": tiny_clip,
        "methods": ["baseline", "cofad", "dpjl"],
        "compute.device": "cpu",
        "compute.precision": "float32",
        **{f"{m}.train.epochs": 3 for m in method_files.names() if takes_steps(m)},
    }


@pytest.fixture(scope="session")
def prepared(once, toy_params):
    return Project(
        once("prepared", lambda folder: Project(folder).set(toy_params).stages(*FEATURES))
    )


@pytest.fixture
def project(prepared, tmp_path):
    """A project with the toy photos' features on the tiny CLIP, ready to train."""
    return prepared.copy(tmp_path / "project")


@pytest.fixture(scope="session")
def trained(once, prepared):
    """Gives a project, not to be changed, in which a method is trained and evaluated."""

    def project(method, tuning="heads"):
        def build(folder):
            prepared.copy(folder).set({"tuning": tuning}).fit(method)

        return Project(once(f"{method}-{tuning}", build))

    return project


@pytest.fixture(scope="session")
def shop(once, prepared):
    """A project with fusion evaluated and refitted, and CoFAD under its paper's rule."""

    def build(folder):
        project = prepared.copy(folder).set({"fusion.train.epochs": 6, "cofad.train.epochs": 8})
        project.set({"cofad.scoring": "paper"})
        project.set({"evaluation.filter_may_drop": 0.01})  # so that the models have a filter
        project.fit("fusion", "cofad").set({"refit": ["fusion"]}).stages("refit fusion")

    return Project(once("shop", build))


@pytest.fixture(scope="session")
def tagged(once, prepared, photos):
    """A project with fusion refitted for two tags, on the table of `toy.write_catalogue`."""

    def build(folder):
        toy.write_catalogue(photos, folder / "photos")
        own = {"source": str(folder / "photos"), "columns": toy.COLUMNS, "split.unseen": 0}
        project = prepared.copy(folder / "project").set(
            {f"datasets.custom.{k}": own[k] for k in own}
        )
        project.set({"methods": ["fusion"], "refit": ["fusion"]}).stages(*FEATURES)
        project.fit("fusion").stages("refit fusion", "report")

    return Project(once("tagged", build) / "project")


@pytest.fixture(scope="session")
def new_photos(once):
    """Labelled like `photos`, and in no project."""
    return once("new-photos", lambda folder: toy.write_photos(folder, seed=5))


@pytest.fixture
def architecture(once, prepared, toy_params, tmp_path):
    """Gives a project like `project`, on a tiny "clip" or "siglip"."""

    def on_siglip(folder):
        backbone = toy.write_dual_encoder(folder.with_name("siglip-weights"), "siglip")
        Project(folder).set({**toy_params, "backbone": backbone}).stages(*FEATURES)

    def copy(name):
        source = prepared if name == "clip" else Project(once("siglip", on_siglip))
        return source.copy(tmp_path / name)

    return copy


@pytest.fixture(params=toy.BACKBONES)
def backbone_name(request, once):
    """A random backbone of each kind."""

    def write(folder):
        name = toy.BACKBONES[request.param](folder)
        (folder / "name").write_text(name)

    return (once(f"kind-{list(toy.BACKBONES).index(request.param)}", write) / "name").read_text()


@pytest.fixture
def backbone(backbone_name):
    return loading.load(backbone_name)


@pytest.fixture
def exact():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def shared_data():
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip("needs third-party data in ../shared/data")
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["background-networking", "component-update", "sync", "quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[f"--disable-{part}" for part in quiet]
        )
