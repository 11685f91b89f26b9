"""Serve the review page. The server listens on loopback, and answers only the page itself."""

import logging
import os
import socket
import sys
import threading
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
from czsl.curation.review.annotation_store import CellChange
from czsl.curation.review.session import EVERYTHING, ReviewSession, Search
from czsl.data.labels import custom, review_log, reviewed_file
from czsl.data.photos import thumbnails
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint
from czsl.projects import outputs
from czsl.serving.predictor import Predictor

HOST = "127.0.0.1"
PHOTO_SIZE = 512  # pixels
LARGE_PHOTO_SIZE = 2048  # of an enlarged photo
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _RoundRequest(BaseModel):
    """The body of POST /round, which holds the arguments of `ReviewSession.next_round`."""

    held: list[str]
    skipped: list[str]
    only: str
    search: Search = EVERYTHING


class _SaveRequest(BaseModel):
    """The body of POST /save."""

    changes: list[CellChange]
    undo: bool = False


def run(load_predictor: Callable[[], Predictor], folder: Path, columns: Columns, port: int) -> None:
    """Serve a local web page for reviewing a folder's photo labels, until the process is stopped.

    A `port` of 0 chooses one. In a terminal, the page is also opened in the browser.
    """
    # The folder and the port are checked first, because the model is slow to load.
    custom.make_locator(folder)
    decisions_path = reviewed_file.find_path(folder)
    outputs.check_location(decisions_path)
    listener = _listen(port, folder)
    predictor = load_predictor()
    if predictor.source:
        predictor.source.names.check_complete()
    session = ReviewSession(predictor, folder, columns)
    for place in (folder, decisions_path, folder / review_log.FILE_NAME):
        outputs.keep_from_experiments(place)

    address = f"http://{HOST}:{listener.getsockname()[1]}/"
    print(
        f"Open {address} in a browser. Decisions go to {decisions_path}. Ctrl-C ends this.",
        flush=True,
    )
    _open_browser(address)
    startup.resume_garbage_collection()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    waitress.serve(create_app(session), sockets=[listener], threads=8)


def _open_browser(address: str) -> None:
    """Open the page if a person is at a desktop, without waiting for the browser to end.

    Without a desktop, as over SSH, Python would start a text browser, which cannot show the page.
    """
    desktop = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    if sys.stdout.isatty() and (desktop or sys.platform != "linux"):
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()


def _listen(port: int, folder: Path) -> socket.socket:
    """Return a socket that listens on this port of loopback. Raise if the port cannot be used.

    If `port` is 0, the port is derived from the path of `folder`, so that an open browser tab still
    works after the server restarts. If that port is taken, any free one is used.
    """
    if not port:
        folder_port = 10_000 + int(fingerprint(str(folder.resolve())), 16) % 10_000
        with suppress(OSError):
            return socket.create_server((HOST, folder_port))
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise CzslError(
            f"Port {port} cannot be used ({error.strerror}). Leave out --port."
        ) from None


def create_app(session: ReviewSession) -> Flask:
    """Return the Flask app for label review: its web page, photo thumbnails and JSON endpoints."""
    app = Flask(__name__, static_folder="page", static_url_path="")
    app.config["TRUSTED_HOSTS"] = [HOST, "localhost"]  # against DNS rebinding

    @app.before_request
    def refuse_other_sites() -> None:
        """Answer 403 to a request that another site makes. Only a link to the page is allowed."""
        page_origin = request.host_url.rstrip("/")
        has_other_origin = request.headers.get("Origin", page_origin) != page_origin
        is_cross_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        if has_other_origin or (is_cross_site and request.path != "/"):
            abort(403)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        """Forbid other sites to embed the response, and the page to load from other sites."""
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.errorhandler(CzslError)
    @app.errorhandler(ValidationError)
    def bad_request(error: Exception) -> tuple[dict[str, str], int]:
        """Answer 400 with the error's message, which the page shows."""
        return {"error": str(error)}, 400

    @app.get("/")
    def page() -> Response:
        """Return index.html, the web page on which a person reviews labels."""
        return app.send_static_file("index.html")

    @app.get("/photo")
    def photo() -> Response:
        """Return a JPEG thumbnail of the photo that the request's `name` parameter names.

        Answer 404 unless it is a photo of the folder under review. The photo is always encoded
        anew, so that no file's own bytes are ever served.
        """
        name = request.args.get("name")
        if name not in session.index_by_image:
            abort(404)
        size = LARGE_PHOTO_SIZE if "large" in request.args else PHOTO_SIZE
        jpeg = thumbnails.encode_thumbnail(session.picture(str(name)), size, quality=88)
        # A browser that kept it could show an old photo under a name that another has taken.
        headers = {"Cache-Control": "no-store"}
        return Response(jpeg, mimetype="image/jpeg", headers=headers)

    @app.post("/round")
    def next_round() -> dict[str, Any]:
        """Handle POST /round: return the next photos to review, with suggested labels, as JSON."""
        body = _RoundRequest.model_validate(request.json)
        return session.next_round(body.held, body.skipped, body.only, body.search)

    @app.post("/save")
    def save() -> dict[str, Any]:
        """Handle POST /save: write the reviewer's label changes to reviewed.csv.

        Return each label's resulting value, whether it was written, and the review's progress.
        """
        body = _SaveRequest.model_validate(request.json)
        return session.save(body.changes, body.undo)

    return app
