"""A backbone that does not load says why. The hub here is a server on the loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import toy
from project import run

from czsl.backbones import loading
from czsl.errors import CzslError

ANSWERS = {"absent": (401, "RepoNotFound"), "gated": (401, "GatedRepo"), "broken": (500, "")}
FORMS = ("transformers:org/{}", "org/{}", "hf-hub:org/{}", "towers:org/{0}+org/{0}")
CAUSES = {
    "absent": "no such model",
    "gated": "it is gated",
    "broken": "HTTP 500",
    "silent": "no connection",
}
LOAD = """
import json, sys, time
sys.modules["sentencepiece"] = None  # as if it were not installed
from huggingface_hub import constants
from czsl.backbones import loading
from czsl.errors import CzslError

time.sleep = lambda seconds: None  # the hub's client waits between its tries
messages = {}
for case, name in json.loads(sys.argv[1]).items():
    constants.HF_HUB_OFFLINE = "org/offline" in name  # as the environment variable sets it
    try:
        loading.load(name)
    except CzslError as error:
        messages[case] = str(error)
print(json.dumps(messages))
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        for name, (status, code) in ANSWERS.items():
            if f"/org/{name}" in self.path:
                self.send_response(status)
                self.send_header("X-Error-Code", code)
                self.send_header("Content-Length", "0")
                self.end_headers()
        # Any other request is cut off with no answer.

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def messages(once):
    """Return the error of each failing case, all from one process, which is slow to start."""

    def load_all(folder):
        names = [form.format(repo) for form in FORMS for repo in (*CAUSES, "offline")]
        cases = {name: name for name in names}
        cases["missing package"] = toy.write_dual_encoder(folder / "siglip", "siglip")
        with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            env = {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(folder / "cache"),
                "NO_PROXY": "127.0.0.1",
            }
            output = run("python", "-c", LOAD, json.dumps(cases), **env)
            server.shutdown()
        (folder / "messages.json").write_text(output)

    return json.loads((once("load-errors", load_all) / "messages.json").read_text())


def test_each_failure_of_the_hub_has_its_own_message(messages):
    for form in FORMS:
        for repo, cause in CAUSES.items():
            message = messages[form.format(repo)]
            assert cause in message
            assert ("connection" in message) == (repo == "silent"), message


def test_offline_mode_is_named(messages):
    for form in FORMS:
        assert "HF_HUB_OFFLINE is set" in messages[form.format("offline")]


def test_a_missing_package_is_named(messages):
    message = messages["missing package"]
    assert "a package is missing" in message and "sentencepiece" in message.lower()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-L-14/openai", "use ViT-L-14-quickgelu/openai"),
        ("ViT-L-14", "lacks the /TAG"),
        ("/", "a folder needs transformers:"),
        ("clip-vit-l14", "neither a known name"),
        ("towers:only-one", "towers:IMAGE\\+TEXT"),
        ("local-dir:/nowhere", "not found"),
        ("transformers:/nowhere", "there is no folder /nowhere"),
    ],
)
def test_a_wrong_name_says_how_to_choose_another(name, message):
    with pytest.raises(CzslError, match=f"(?s){message}.*set `backbone`"):
        loading.load(name)


@pytest.mark.parametrize("kind", ["siglip2", "blip", "made-up"])
def test_an_unknown_dual_encoder_is_refused_by_name(kind, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(CzslError, match=f"does not know the architecture {kind}"):
        loading.load(f"transformers:{tmp_path}")


@pytest.mark.parametrize(("kind", "files"), [("clip", "tokenizer*"), ("siglip", "spiece.model")])
def test_a_folder_without_its_tokenizer_is_refused(kind, files, tmp_path):
    name = toy.write_dual_encoder(tmp_path, kind)
    for file in tmp_path.glob(files):
        file.unlink()
    with pytest.raises(CzslError, match="its tokenizer's files"):
        loading.load(name)
