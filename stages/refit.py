"""Put the refitted models in data/final, each in place of the last only once it is whole.

DVC empties a stage's outputs before it starts, but not this one's. So that nothing passes from one
experiment into another, the folder ends as an exact copy of data/refitted.
"""

import shutil
import tempfile
from pathlib import Path

from czsl.config import paths
from czsl.pipeline import stage_config


def main() -> None:
    stage_config.settings("refit")
    paths.FINAL.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=paths.FINAL.parent, prefix=".final-") as name:
        new, old = Path(name, "new"), Path(name, "old")
        shutil.copytree(paths.REFITTED, new, copy_function=shutil.copyfile)
        old.mkdir()
        for entry in sorted({path.name for at in (new, paths.FINAL) for path in at.iterdir()}):
            if (paths.FINAL / entry).exists():
                (paths.FINAL / entry).rename(old / entry)
            if (new / entry).exists():
                (new / entry).rename(paths.FINAL / entry)


if __name__ == "__main__":
    main()
