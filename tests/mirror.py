"""A loopback HTTP server, and archives in the benchmarks' real layouts."""

import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from PIL import Image

from czsl.data.labels.benchmark_layout import METADATA_FILE, PAIR_LISTS_FOLDER


class Mirror(ThreadingHTTPServer):
    """Serves `files`. `faults[name]` lists what goes wrong on its next requests."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.faults, self.requests = {}, {}, []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, start = self.path[1:], int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        self.server.requests.append((name, start))
        fault = (self.server.faults.get(name) or [None]).pop(0)
        if fault == 429:
            self.send_response(429)
            self.send_header("Retry-After", "77")
            return self.end_headers()
        if name not in self.server.files or isinstance(fault, int):
            return self.send_error(fault or 404)
        whole = self.server.files[name]
        start = 0 if fault == "no ranges" else start
        self.send_response(206 if start else 200)
        if fault != "drop, no length":
            self.send_header("Content-Length", str(len(whole) - start))
        if fault == "gzip":
            self.send_header("Content-Encoding", "gzip")
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(whole) - 1}/{len(whole)}")
        self.end_headers()
        is_cut = fault in ("drop", "drop, no length", "stall")
        self.wfile.write(whole[start : len(whole) * 3 // 4 if is_cut else None])
        if fault == "stall":
            self.server.released.wait(120)

    def log_message(self, *_):
        pass


def picture(number):
    file = io.BytesIO()
    Image.frombytes("RGB", (1, 1), number.to_bytes(3)).save(file, "PNG")
    return file.getvalue()


def split_files(rows):
    metadata = io.BytesIO()
    torch.save(rows, metadata)
    files = {METADATA_FILE: metadata.getvalue()}
    for split in ("train", "val", "test"):
        pairs = sorted(
            {f"{r['attr']} {r['obj']}\n" for r in rows if r["set"] == split and r["attr"] != "NA"}
        )
        files[f"{PAIR_LISTS_FOLDER}/{split}_pairs.txt"] = "".join(pairs).encode()
    return files


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def archives(dataset, rows):
    """The archives of a benchmark with these rows, by the key of their URLs."""
    if dataset == "cgqa":
        images = {f"images/{row['image']}": picture(i) for i, row in enumerate(rows)}
        files = {**split_files(rows), **images, ".DS_Store": b"", "images/._1.jpg": b""}
        return {"images": zipped({f"cgqa/{name}": content for name, content in files.items()})}
    if dataset == "mit-states":
        paths = [f"release_dataset/images/{row['image'].replace('_', ' ', 1)}" for row in rows]
    else:
        paths = [
            f"ut-zap50k-images/{row['_image'].replace('L.A.M.B', 'L.A.M.B%2E')}" for row in rows
        ]
    folder = {"ut-zappos": "ut-zap50k"}.get(dataset, dataset)
    return {
        "images": zipped({path: picture(i) for i, path in enumerate(paths)}),
        "splits": tarred(
            {f"./{folder}/{name}": content for name, content in split_files(rows).items()}
        ),
    }
