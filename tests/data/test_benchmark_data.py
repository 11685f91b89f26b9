"""The three benchmarks' downloads, against a loopback server. No test reaches a real host."""

import contextlib
import csv
import gzip
import io
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import torch
import toy
from mirror import Mirror, archives, picture, split_files, tarred, zipped
from project import Project, environment

from czsl.config.params import BenchmarkDownloads, Splitting, load
from czsl.data import checks
from czsl.data.labels import benchmark_layout
from czsl.data.manifest import Manifest
from czsl.data.sources import benchmarks
from czsl.errors import CzslError


@pytest.fixture
def mirror():
    with Mirror() as server:
        yield server
        server.released.set()
        server.shutdown()


def entry(attr, obj, split, name, original=None):
    row = {"image": f"{attr}_{obj}/{name}", "attr": attr, "obj": obj, "set": split}
    return {**row, "_image": original or f"Shoes/Flat/L.A.M.B/{name}"}


def toy_rows(dataset):
    places = [
        (p, s)
        for p in toy.PAIRS
        for s in ([toy.UNSEEN[p]] if p in toy.UNSEEN else ["train", "val", "test"])
    ]
    places += [(toy.PAIRS[1], "NA"), (("NA", "ball"), "train")]
    rows = [entry(*pair, split, f"{i}_a%2C+b.jpg") for i, (pair, split) in enumerate(places)]
    return [
        {k: v for k, v in row.items() if k != "_image" or dataset == "ut-zappos"} for row in rows
    ]


TOY_COUNTS = benchmarks.Counts(4, 4, 12, (12, 2), (12, 2), (12, 14, 14))
PUBLISHED = dict(benchmarks.COUNTS)


@pytest.fixture(autouse=True)
def published_counts():
    yield
    benchmarks.COUNTS.update(PUBLISHED)


def counts_of(rows):
    train, val, test = (
        [(r["attr"], r["obj"]) for r in rows if r["set"] == s] for s in ("train", "val", "test")
    )
    a, o = (len({pair[side] for pair in train + val + test}) for side in range(2))
    in_each = ((len(set(own) & set(train)), len(set(own) - set(train))) for own in (val, test))
    return benchmarks.Counts(a, o, len(set(train)), *in_each, (len(train), len(val), len(test)))


def serve(dataset, mirror, rows=None, counts=TOY_COUNTS):
    """Put a benchmark's archives on the mirror, expect these counts, and return the URLs."""
    mirror.files |= archives(dataset, rows or toy_rows(dataset))
    benchmarks.COUNTS[dataset] = counts or PUBLISHED[dataset]
    return {key: [mirror.url(key)] for key in benchmarks.SOURCES[dataset].archives}


def project_for(dataset, mirror, folder, rows=None, counts=TOY_COUNTS):
    """Return a project whose stages get the benchmark from the mirror."""
    urls = serve(dataset, mirror, rows, counts)
    return Project(folder).set({"dataset": dataset, f"datasets.{dataset}.source.urls": urls})


class Benchmark:
    """This gets a benchmark from the mirror by the stages' functions, faster than the stages."""

    def __init__(self, dataset, mirror, folder, rows=None, counts=TOY_COUNTS):
        self.dataset = dataset
        self.folder = folder
        self.urls = serve(dataset, mirror, rows, counts)
        folder.mkdir(exist_ok=True)

    def download(self):
        """Download and unpack the benchmark, and return its folder."""
        with contextlib.chdir(self.folder):
            return (
                benchmarks.fetch(self.dataset, BenchmarkDownloads(urls=self.urls))
                .folder()
                .resolve()
            )

    def manifest(self):
        """Download the benchmark, check it and return its manifest."""
        folder = self.download()
        listing = benchmarks.read(self.dataset, folder)
        return checks.build_manifest(self.dataset, folder, listing, Splitting(), official=True)


def enlarge(mirror):
    """Pad the archive of images so that it takes several of the downloader's chunks."""
    file = io.BytesIO(mirror.files["images"])
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("padding", bytes(2**20))
    mirror.files["images"] = file.getvalue()


def manifest(project):
    return Manifest.read(project.stages("download", "split") / "data/split/manifest.json")


@pytest.mark.parametrize("dataset", benchmarks.SOURCES)
def test_downloaded_once_with_its_terms_and_split_by_set(dataset, mirror, tmp_path, capsys):
    project = project_for(dataset, mirror, tmp_path)
    assert manifest(project).counts()["images"] == {"train": 12, "val": 14, "test": 14}
    manifest(project)
    assert len(mirror.requests) == len(mirror.files)
    assert capsys.readouterr().err.count(benchmarks.SOURCES[dataset].terms) == 1
    assert load(project / "params.yaml").backbone_name == "clip-vit-l-14"


def test_every_failure_is_named_and_a_copy_put_by_hand_is_used(mirror, tmp_path):
    project = project_for("cgqa", mirror, tmp_path)
    mirror.files |= {
        "other": zipped({"other/a.jpg": b""}),
        "page": b"\n<!DOCTYPE html><p>Quota exceeded",
        "short": mirror.files["images"][:-99],
    }
    project.set(
        {
            "datasets.cgqa.source.urls.images": [
                mirror.url(name) for name in ("gone", "page", "short", "other")
            ]
        }
    )
    with pytest.raises(CzslError) as failure:
        project.stages("download")
    copy = project / "data/store/archives/cgqa.zip"
    for part in (
        "gone: HTTP 404",
        "page: what arrived is an HTML page",
        "other: what arrived is another archive",
        "short: what arrived is cut off",
        f"Put a copy at {copy}",
    ):
        assert part in str(failure.value)
    copy.write_bytes(mirror.files["images"])
    mirror.requests.clear()
    assert len(manifest(project).vocabulary.seen) == 12 and not mirror.requests


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_cgqa_without_its_top_folder_is_the_same_data(pack, mirror, tmp_path):
    expected = Benchmark("cgqa", mirror, tmp_path / "nested").manifest().fingerprint
    benchmark = Benchmark("cgqa", mirror, tmp_path / "flat")
    with zipfile.ZipFile(io.BytesIO(mirror.files["images"])) as nested:
        files = {name.removeprefix("cgqa/"): nested.read(name) for name in nested.namelist()}
    mirror.files["images"] = pack(files)
    assert benchmark.manifest().fingerprint == expected


@pytest.mark.parametrize(("fault", "requests"), [("another archive", 1), ("cut off", 2)])
def test_a_download_that_is_refused_is_kept(fault, requests, mirror, tmp_path):
    benchmark = Benchmark("cgqa", mirror, tmp_path)
    good = mirror.files["images"]
    mirror.files["images"] = good[:-99] if fault == "cut off" else zipped({"other/a.jpg": b""})
    for _ in range(2):
        with pytest.raises(CzslError, match=fault) as failure:
            benchmark.download()
        [kept] = tmp_path.rglob("*.rejected")
        assert kept.read_bytes() == mirror.files["images"] and str(kept) in str(failure.value)
    assert len(mirror.requests) == requests
    mirror.files["good"] = good
    benchmark.urls["images"] = [mirror.url("images"), mirror.url("good")]
    assert len(benchmark.manifest().vocabulary.seen) == 12 and kept.exists()


def test_every_missing_archive_is_named_at_once(mirror, tmp_path):
    benchmark = Benchmark("mit-states", mirror, tmp_path)
    mirror.files.clear()
    with pytest.raises(CzslError) as failure:
        benchmark.download()
    for archive in benchmarks.SOURCES["mit-states"].archives.values():
        assert f"Put a copy at {tmp_path}/data/store/archives/{archive.file}" in str(failure.value)
    assert not list(tmp_path.rglob("*.part"))


def test_ut_zappos_exact_path_comes_before_the_bare_name(mirror, tmp_path):
    folder = Benchmark("ut-zappos", mirror, tmp_path).download()
    first = folder / benchmark_layout.read(folder).rows[0].image
    (folder / "images/Boots").mkdir()
    shutil.copy(first, folder / "images/Boots")
    with pytest.raises(CzslError, match=r"both images/.* and images/.* could be that image"):
        benchmark_layout.read(folder)
    exact = folder / "images/Shoes/Flat/L.A.M.B"
    exact.mkdir()
    shutil.copy(first, exact)
    assert folder / benchmark_layout.read(folder).rows[0].image == exact / first.name


@pytest.mark.parametrize(
    "faults", [[503], ["drop"], ["drop", "no ranges"], ["drop, no length"]], ids=str
)
def test_the_next_url_is_tried_and_retried(faults, mirror, tmp_path):
    benchmark = Benchmark("cgqa", mirror, tmp_path)
    benchmark.urls["images"] = [mirror.url("gone"), mirror.url("images")]
    enlarge(mirror)
    mirror.faults["images"] = list(faults)
    benchmark.download()
    assert (benchmark.folder / "data/store/archives/cgqa.zip").read_bytes() == mirror.files[
        "images"
    ]
    assert len(mirror.requests) == 3
    assert (mirror.requests[-1][1] > 0) == (faults != [503])


def test_a_server_that_asks_for_patience_gets_it(mirror, tmp_path, monkeypatch):
    benchmark = Benchmark("cgqa", mirror, tmp_path)
    waits = []
    mirror.faults["images"] = [429, 429]
    monkeypatch.setattr(time, "sleep", waits.append)
    benchmark.download()
    assert waits == [77, 77]


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("once_more", [False, True])
def test_an_archive_that_is_marked_as_gzip(pack, once_more, mirror, tmp_path):
    benchmark = Benchmark("cgqa", mirror, tmp_path)
    with zipfile.ZipFile(io.BytesIO(mirror.files["images"])) as whole:
        archive = pack({name: whole.read(name) for name in whole.namelist()})
    mirror.files["images"] = gzip.compress(archive) if once_more else archive
    mirror.faults["images"] = ["gzip"]
    assert len(benchmark.manifest().vocabulary.seen) == 12 and len(mirror.requests) == 1
    assert (benchmark.folder / "data/store/archives/cgqa.zip").read_bytes() == archive


def test_a_poor_link_is_retried_only_while_it_brings_more(mirror, tmp_path):
    benchmark = Benchmark("cgqa", mirror, tmp_path)
    enlarge(mirror)
    mirror.faults["images"] = ["drop"] * 9  # each at the same place
    with pytest.raises(CzslError, match="could not be downloaded"):
        benchmark.download()
    mirror.faults["images"] = [416]
    benchmark.download()
    assert (benchmark.folder / "data/store/archives/cgqa.zip").read_bytes() == mirror.files[
        "images"
    ]
    assert [start > 0 for _, start in mirror.requests] == [False, True, True, True, True, False]


def test_a_killed_download_resumes_and_gives_the_same_manifest(mirror, tmp_path):
    whole, killed = (project_for("cgqa", mirror, tmp_path / name) for name in ("whole", "killed"))
    enlarge(mirror)
    expected = manifest(whole).fingerprint
    mirror.faults["images"] = ["stall"]
    command = [sys.executable, "-m", "stages.download"]
    with subprocess.Popen(command, cwd=killed.stages().folder, env=environment()) as process:
        while not any(part.stat().st_size for part in killed.folder.rglob("*.part")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert not (killed / "data/source.json").exists()
    assert manifest(killed).fingerprint == expected
    assert mirror.requests[-1][1] > 0


def test_an_unpacked_copy_needs_no_network_and_may_repeat_images(mirror, tmp_path):
    first = project_for("mit-states", mirror, tmp_path / "first")
    splits = manifest(first).splits
    own = shutil.move(first / "data/store/mit-states", tmp_path / "own")
    shutil.copy(own / splits["train"].images[0], own / splits["test"].images[0])
    for folder in (own / "images").iterdir():  # as other code's scripts rename them
        folder.rename(folder.with_name(folder.name.replace(" ", "_")))
    mirror.requests.clear()
    second = project_for("mit-states", mirror, tmp_path / "second")
    found = manifest(second.set({"datasets.mit-states.source.folder": str(own)})).counts()
    assert (found["repeated_images"], found["images"]["test"], mirror.requests) == (1, 14, [])


def test_other_counts_and_the_older_cgqa_are_refused(mirror, tmp_path):
    with pytest.raises(CzslError, match="attributes: 4, not 413"):
        Benchmark("cgqa", mirror, tmp_path / "a", counts=None).manifest()
    rows = [entry(f"a{i % 453}", f"o{i}", "train", f"{i}.jpg") for i in range(870)]
    with pytest.raises(CzslError, match="older C-GQA release"):
        Benchmark("cgqa", mirror, tmp_path / "b", rows, counts=None).manifest()


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_a_member_that_leaves_its_folder_is_refused(pack, mirror, tmp_path):
    benchmark = Benchmark("cgqa", mirror, tmp_path / "project")
    mirror.files["images"] = pack({"cgqa/images/a.jpg": picture(0), "cgqa/../../outside.txt": b""})
    with pytest.raises(CzslError, match="leaves its folder"):
        benchmark.download()
    assert (
        not list(tmp_path.rglob("outside.txt"))
        and not (benchmark.folder / "data/store/cgqa").exists()
    )


def test_metadata_that_would_run_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for name, content in split_files(toy_rows("cgqa")).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "images").mkdir()
    torch.save([Payload()], tmp_path / benchmark_layout.METADATA_FILE)
    with pytest.raises(CzslError, match="unsafe to load"):
        benchmark_layout.read(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_queued_experiments_share_one_download_that_dvc_never_copies(mirror, tmp_path):
    project = project_for("cgqa", mirror, tmp_path).with_source()
    with (project / "czsl/data/sources/benchmarks.py").open("a") as source:
        source.write(f"COUNTS['cgqa'] = {TOY_COUNTS}\n")
    project.with_dvc()
    project.run("dvc", "exp", "run", "split", "--queue")
    project.run("dvc", "exp", "run", "--run-all")
    assert (project / "data/store/cgqa").is_dir()
    project.run("dvc", "repro", "--force", "split")
    assert len(mirror.requests) == 1
    cached = [file for file in (project / ".dvc/cache/files").rglob("*") if file.is_file()]
    starts = b"{", b"[", b"image,"  # JSON, and split.csv
    assert cached and all(file.read_bytes().startswith(starts) for file in cached)


def test_ut_zappos_real_names(shared_data, mirror, tmp_path, capsys):
    lists = shared_data / "ut-zappos" / benchmark_layout.PAIR_LISTS_FOLDER
    awkward = [
        Path(*Path(line).parts[1:-1])
        for line in (shared_data / "ut-zappos/awkward-paths.txt").read_text().splitlines()
    ]
    pairs = [
        (*line.split(), s)
        for s in ("train", "val", "test")
        for line in (lists / f"{s}_pairs.txt").read_text().splitlines()
    ]
    rows = [
        entry(*pair, f"{i}.3.jpg", f"{awkward[i % len(awkward)]}/{i}.3.jpg")
        for i, pair in enumerate(pairs)
    ]
    benchmark = Benchmark("ut-zappos", mirror, tmp_path, rows, counts=None)
    official = {
        f"{benchmark_layout.PAIR_LISTS_FOLDER}/{file.name}": file.read_bytes()
        for file in lists.iterdir()
    }
    mirror.files["splits"] = tarred(
        {f"ut-zap50k/{k}": v for k, v in (split_files(rows) | official).items()}
    )
    benchmarks.COUNTS["ut-zappos"] = PUBLISHED["ut-zappos"]._replace(images=(83, 30, 36))
    assert benchmark.manifest().vocabulary.shape == (16, 12)
    assert "differs from the known" not in capsys.readouterr().err


@pytest.mark.slow
def test_mit_states_real_rows(shared_data, mirror, tmp_path):
    rows = list(
        csv.DictReader((shared_data / "mit-states/train_test_images.csv").read_text().splitlines())
    )
    seen = (shared_data / "mit-states/train_pairs.txt").read_text().splitlines()[:300]
    unseen = (shared_data / "mit-states/val_unseen_pairs.txt").read_text().splitlines()
    rows += [entry(*(seen + unseen)[i % 600].split(), "val", f"val{i}.jpg") for i in range(10_420)]
    found = manifest(project_for("mit-states", mirror, tmp_path, rows, counts=None)).counts()
    assert found["images"] == {"train": 30_338, "val": 10_420, "test": 12_995}
    names = [file.name for file in tmp_path.glob("**/mit-states/images/*/*")]
    assert len(names) == 53_753 and max(map(len, names)) <= 100
    assert set("".join(names)).isdisjoint('<>:"|?*')


@pytest.mark.slow
def test_cgqa_at_its_full_row_count(shared_data, mirror, tmp_path):
    rows = torch.load(shared_data / "cgqa/metadata_open_vocab_cgqa.t7", weights_only=True)
    found = manifest(project_for("cgqa", mirror, tmp_path, rows, counts_of(rows))).counts()
    assert (found["attributes"], found["objects"], sum(found["images"].values())) == (
        413,
        674,
        39_298,
    )
