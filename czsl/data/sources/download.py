"""A download that goes on where it stopped. urllib3 does the retrying, and heeds Retry-After.

The libraries that resume by themselves, such as huggingface_hub, need a Content-Length to notice a
cut, and they decode what a server marks as gzip. Here the file's own content says if it is whole.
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


def resume(url: str, path: Path, is_cut: Callable[[], bool]) -> str | None:
    """Returns why the server's file did not arrive whole, if it did not."""
    path.touch()
    failure, idle, most, whole = None, 0, path.stat().st_size, False
    while is_cut() and not whole and idle < ATTEMPTS:
        try:
            whole, failure = _fetch_rest(url, path), None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            failure = f"HTTP {status}" if status else first_line(error)
            if status == 416:  # what is on disk is no start of the server's file
                path.write_bytes(b"")
            elif isinstance(error, requests.RequestException):  # which urllib3 has given up on
                break
        idle, most = 0 if (size := path.stat().st_size) > most else idle + 1, max(most, size)
    if failure and not path.stat().st_size:
        path.unlink()
    return failure


def _fetch_rest(url: str, path: Path) -> bool:
    """Whether the server has said how much there is, and sent it all."""
    start, session = path.stat().st_size, requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=RETRY))
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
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
