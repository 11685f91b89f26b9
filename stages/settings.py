"""Validate the params, and write one method's resolved settings."""

from czsl import errors, params, paths
from czsl.training import settings


def main(method: str) -> None:
    training, scoring = settings.resolve(params.load(), method, params.method_block(method))
    training.write(paths.INPUTS / method / "settings.json")
    scoring.write(paths.SCORING / f"{method}.json")


if __name__ == "__main__":
    errors.run_for_method(main)
