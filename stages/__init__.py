"""The stages of dvc.yaml, each run as `python -m stages.<name> [method]`."""

from czsl import startup

startup.start_quickly()
