"""This module logs a training's curves with DVCLive, for `dvc plots`."""

from pathlib import Path
from typing import Any


class TrainingLog:
    """Writes each epoch's losses and validation score to a folder while a method trains."""

    def __init__(self, folder: Path) -> None:
        """Start an empty log in `folder`."""
        from dvclive import Live  # slow to import, and a method with no steps needs none of it

        self._live = Live(str(folder), save_dvc_exp=False, dvcyaml=None)
        self._logged = 0  # epochs

    def __call__(self, curve: list[dict[str, Any]]) -> None:
        """Log the epochs of `curve` that are new. After a resumed run's first call, that is all."""
        for entry in curve[self._logged :]:
            self._live.step = entry["epoch"]
            for name, loss in entry["losses"].items():
                self._live.log_metric(f"loss_{name}", loss)
            for name in ("val_auc", "val_accuracy"):
                if entry.get(name) is not None:
                    self._live.log_metric(name, entry[name])
        self._logged = len(curve)
