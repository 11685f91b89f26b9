"""This module downloads a file, and resumes where an earlier attempt stopped.

urllib3 does the retrying, and heeds Retry-After. The libraries that resume by themselves, such as
huggingface_hub, need a Content-Length to notice a cut, and they decode what a server marks as gzip.
Here the file's own content says whether it is whole.
"""

from collections.abc import Callable
from pathlib import Path

import requests
import urllib3
from tqdm import tqdm

from czsl.errors import first_line

ATTEMPTS = 3  # in a row that bring nothing new
RETRY = urllib3.Retry(
    ATTEMPTS, backoff_factor=1, status_forcelist=[408, 429, *range(500, 505)], raise_on_status=False
)


def resume(url: str, path: Path, is_incomplete: Callable[[], bool]) -> str | None:
    """Download `url` into `path`, continuing from the bytes that are already there.

    Retry while `is_incomplete()` holds, until the server has sent everything or ATTEMPTS tries in a
    row bring nothing new. Return why the last try failed, or None if it did not.
    """
    path.touch()
    failure = None
    attempts_without_progress = 0
    largest_size = path.stat().st_size
    server_sent_all = False
    while is_incomplete() and not server_sent_all and attempts_without_progress < ATTEMPTS:
        try:
            server_sent_all = _fetch_rest(url, path)
            failure = None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            failure = f"HTTP {status}" if status else first_line(error)
            if status == 416:  # what is on disk is not the start of the server's file
                path.write_bytes(b"")
            elif isinstance(error, requests.RequestException):  # which urllib3 has given up on
                break
        size = path.stat().st_size
        if size > largest_size:
            largest_size = size
            attempts_without_progress = 0
        else:
            attempts_without_progress += 1
    if failure and not path.stat().st_size:
        path.unlink()
    return failure


def _fetch_rest(url: str, path: Path) -> bool:
    """Download from `url` the bytes that the partial file at `path` lacks, and append them.

    The file is rewritten from the start if the server ignores the Range header. Return True if the
    server stated the length and sent it all, and False if it stated none.
    """
    start = path.stat().st_size
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=RETRY))
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with session, session.get(url, headers=headers, stream=True, timeout=30) as response:
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0))
        with (
            path.open("ab" if response.status_code == 206 else "wb") as file,  # it may ignore Range
            tqdm.wrapattr(file, "write", size, desc=url.rpartition("/")[2]) as counted,
        ):
            for chunk in response.raw.stream(2**16, decode_content=False):
                counted.write(chunk)
    return size > 0
