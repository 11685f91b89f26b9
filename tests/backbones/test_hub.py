"""Revisions and the cache. The hub here is a server on the loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import toy
from project import run
from safetensors.torch import load_file, save_file

COMMITS = "a" * 40, "b" * 40
LOAD = """
import json, sys, torch
from czsl.backbones import loading
from czsl.backbones.record import BackboneRecord
from czsl.compute.runtime import Runtime
from czsl.config.params import Compute

for wanted in json.loads(sys.argv[1]):
    if isinstance(wanted, dict):
        run = Runtime(Compute(), torch.device("cpu"))
        loading.restore_image(BackboneRecord(**wanted), run, "")
        print(loading.restore(BackboneRecord(**wanted), run, "").record.model_dump_json())
    else:
        print(loading.load(wanted).record.model_dump_json())
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        parts = self.path.partition("?")[0].split("/")[2:]
        if "resolve" not in parts:
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        repo, _, revision, *name = parts
        commit = self.server.main if revision == "main" else revision
        if not (file := self.server.root.joinpath(commit, repo, *name)).is_file():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = file.read_bytes()
        self.answer(
            200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}, content
        )

    do_HEAD = do_GET

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for header in (*headers.items(), ("Content-Length", len(content))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_a_model_keeps_its_revision_and_a_cached_one_makes_no_request(tmp_path):
    first, second = (tmp_path / commit for commit in COMMITS)
    (
        toy.write_clip(first / "clip"),
        toy.write_dual_encoder(first / "siglip", "siglip"),
        toy.write_towers(first),
    )
    for file in shutil.copytree(first, second).glob("*/*.safetensors"):
        save_file({k: w + 0.01 for k, w in load_file(file).items()}, file, {"format": "pt"})
    names = ["hf-hub:org/clip", "org/siglip", "towers:org/image+org/text"]

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()

        def load(cache, *wanted):
            hub.requests, address = [], f"http://127.0.0.1:{hub.server_port}"
            env = {
                "HF_ENDPOINT": address,
                "HF_HOME": str(tmp_path / cache),
                "NO_PROXY": "127.0.0.1",
            }
            return list(
                map(json.loads, run("python", "-c", LOAD, json.dumps(wanted), **env).splitlines())
            )

        hub.root, hub.main = tmp_path, COMMITS[0]
        records = load("mine", *names)
        assert [set(own["revisions"].values()) for own in records] == [{COMMITS[0]}] * 3
        hub.main = COMMITS[1]
        assert load("mine", *names, *records) == records * 2 and hub.requests == []
        found = load("a colleague's", *names, *records, f"org/siglip@{COMMITS[0]}")
        hub.shutdown()
    assert all(new["weights"] != old["weights"] for new, old in zip(found, records, strict=False))
    assert found[3:6] == records and found[6]["weights"] == records[1]["weights"]
