"""Commands that start with the large libraries already imported, which is most of a short run.

A server imports those, and nothing of czsl's. For each command it forks, and the child takes on the
caller's files, folder and environment. Tests of signals, imports and installation do without it.
"""

import json
import os
import socket
import sys

LIBRARIES = (
    "torch._dynamo torchvision open_clip transformers.modeling_utils onnxscript pandas scipy.stats "
    "scipy.optimize sklearn.cluster matplotlib.figure dvc.repo dvc.cli "
    "dvc.repo.experiments.run dvc.utils.hydra pydantic.main imagehash ftfy typer"
)
SHIM = """#!/bin/sh
{only}exec '{python}' -IS '{file}' '{address}' {name} "$@"
"""


def start(folder):
    """The server, which ends when its input is closed. `folder` is to go first on PATH."""
    import subprocess

    facts = {"python": sys.executable, "file": __file__, "address": folder / "socket"}
    for name in ("python", "czsl", "dvc"):
        only = f'[ "$1" = -m ] || exec \'{sys.executable}\' "$@"\n' * (name == "python")
        (folder / name).write_text(SHIM.format(name=name, only=only, **facts))
        (folder / name).chmod(0o755)
    with socket.create_server(str(facts["address"]), family=socket.AF_UNIX) as server:
        command = [sys.executable, "-P", __file__, str(server.fileno())]
        env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        return subprocess.Popen(command, env=env, pass_fds=[server.fileno()], stdin=subprocess.PIPE)


def serve(server):
    """Returns only in a child, with its command."""
    import functools
    import gc
    import select
    import signal

    list(map(__import__, LIBRARIES.split()))
    factory = sys.modules["open_clip.factory"]  # as in conftest.py
    factory.SimpleTokenizer = functools.cache(factory.SimpleTokenizer)
    factory.SimpleTokenizer(context_length=16)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while select.select([server, 0], [], [])[0] == [server]:
        caller = server.accept()[0]
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            files, request = socket.recv_fds(caller, 1, 3)[1], json.load(caller.makefile())
            if child := os.fork():
                caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
                os._exit(0)
            for number, file in enumerate(files):
                os.dup2(file, number)
            return request
        caller.close()
    os._exit(0)


def become(folder, env, name, arguments):
    import runpy

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.dont_write_bytecode, sys.orig_argv = False, [name, *arguments]
    sys.path[:0] = [folder] * (name == "python") + env["PYTHONPATH"].split(os.pathsep)
    sys.argv = ["-m", *arguments[2:]] if name == "python" else [name, *arguments]
    runpy._run_module_as_main(arguments[1] if name == "python" else name)


def call(address, name, *arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(
            json.dumps([os.path.realpath("."), dict(os.environ), name, arguments]).encode()
        )
        server.shutdown(socket.SHUT_WR)
        return int(server.recv(16))


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(call(*sys.argv[1:]))
    become(*serve(socket.socket(fileno=int(sys.argv[1]))))
