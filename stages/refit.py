"""Train each method in `refit` once more on all labelled photos, with what validation chose."""

import subprocess
import sys

from czsl import artifacts, errors, paths


def main(method: str | None = None) -> None:
    own = artifacts.read_json(paths.settings("refit"))
    paths.FINAL.mkdir(exist_ok=True)
    if method:
        from czsl.refitting import refit  # with torch, for which an empty list need not wait

        return refit(method, own)
    for name in own["methods"]:  # each in a process of its own, which may start torchrun
        if subprocess.run([sys.executable, "-m", "stages.refit", name]).returncode:
            sys.exit(1)


if __name__ == "__main__":
    errors.run(lambda: main(*sys.argv[1:2]))
