"""The page's server. It listens on loopback, and answers only the page itself."""

import logging
import socket
import sys
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import waitress
from flask import Flask, Response, abort, request
from pydantic import BaseModel, ValidationError

from czsl.compute import startup
from czsl.config.params import Columns
from czsl.curation.review.annotation_store import Change
from czsl.curation.review.session import Session
from czsl.data.labels import custom, reviewed
from czsl.data.photos import thumbnails
from czsl.data.photos.opening import decode, read_bytes
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint
from czsl.projects import outputs
from czsl.serving.predictor import Predictor

HOST = "127.0.0.1"
SIZE = 512  # pixels of a photo
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Wanted(BaseModel):
    held: list[str]
    skipped: list[str]
    only: str


class _Changes(BaseModel):
    changes: list[Change]


def run(opened: Callable[[], Predictor], folder: Path, columns: Columns, port: int) -> None:
    custom.locator(folder)
    outputs.check_place(reviewed.place(folder))
    listener, predictor = _listener(port, folder), opened()
    if predictor.source:
        predictor.source.names.check_whole()
    session, address = (
        Session(predictor, folder, columns),
        f"http://{HOST}:{listener.getsockname()[1]}/",
    )
    outputs.keep_from_experiments(folder)
    print(
        f"Open {address} in a browser. Decisions go to {reviewed.place(folder)}. Ctrl-C ends this.",
        flush=True,
    )
    if sys.stdout.isatty():
        webbrowser.open(address)
    startup.resume_garbage_collection()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    waitress.serve(application(session), sockets=[listener], threads=8)


def _listener(port: int, folder: Path) -> socket.socket:
    """By default a folder has the same port each time, so that an open page outlives a restart."""
    if not port:
        with suppress(OSError):
            return socket.create_server(
                (HOST, 10_000 + int(fingerprint(str(folder.resolve())), 16) % 10_000)
            )
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise CzslError(
            f"Port {port} cannot be used ({error.strerror}). Leave out --port."
        ) from None


def application(session: Session) -> Flask:
    app = Flask(__name__, static_folder="page", static_url_path="")
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]  # against DNS rebinding

    @app.before_request
    def refuse_other_sites() -> None:
        own = request.host_url.rstrip("/")
        is_foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if request.headers.get("Origin", own) != own or (is_foreign and request.path != "/"):
            abort(403)

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(CzslError)
    @app.errorhandler(ValidationError)
    def refuse(error: Exception) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/photo")
    def photo() -> Response:
        """Only a photo of the folder's own list, and only as a picture that is made here."""
        if (name := request.args.get("name")) not in session.places:
            abort(404)
        file = session.folder / str(name)
        content = thumbnails.small(decode(read_bytes(file), file), SIZE, quality=88)
        return Response(
            content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"}
        )

    @app.post("/round")
    def next_round() -> dict[str, Any]:
        return session.next_round(**dict(_Wanted.model_validate(request.json)))

    @app.post("/save")
    def save() -> dict[str, Any]:
        return session.save(_Changes.model_validate(request.json).changes)

    return app
