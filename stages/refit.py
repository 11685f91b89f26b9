"""Put a refitted model in data/final, in place of the last only once it is whole.

DVC deletes a stage's outputs before it starts, but not this one's, which persist.
"""

import shutil
import tempfile
from pathlib import Path

from czsl.config import paths
from czsl.pipeline import stage_config
from stages import method_argument


def main(method: str) -> None:
    """Publish a model trained on all labelled photos: copy data/refitted/<method> to data/final.

    An earlier model there is replaced only once the copy is complete.
    """
    with stage_config.running("refit"):
        target = paths.FINAL / method
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=paths.FINAL.parent, prefix=".final-") as folder:
            new = Path(folder, "new")
            shutil.copytree(paths.REFITTED / method, new, copy_function=shutil.copyfile)
            if target.exists():
                target.rename(Path(folder, "old"))
            new.rename(target)


if __name__ == "__main__":
    main(method_argument())
