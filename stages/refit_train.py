"""Train each method in `refit` on all labelled photos, and judge it by cross-validation."""

import signal
import subprocess
import sys

from czsl.config import paths
from czsl.formats import artifacts
from czsl.pipeline import stage_config


def main(method: str | None = None) -> None:
    own = stage_config.settings("refit_train")
    if method:
        from czsl.pipeline.refitting import (
            refit,  # with torch, for which an empty list need not wait
        )

        return refit(method, own["methods"][method])
    # So that the folders are never empty, of which DVC warns.
    artifacts.write_text(paths.FINAL_METRICS / ".gitkeep", "")
    artifacts.write_text(paths.REFITTED / "README.txt", "The models of the methods in `refit`.\n")
    for name in own["methods"]:  # each in a process of its own, which may start others
        with subprocess.Popen([sys.executable, "-m", "stages.refit_train", name]) as process:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # it answers Ctrl-C, and any failure
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if process.returncode:
            sys.exit(process.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:2])
