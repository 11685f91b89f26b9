"""This module runs czsl's commands in the test's own process, which saves starting a new one."""

import contextlib
import io

import pytest
import typer

from czsl import cli
from czsl.errors import CzslError


def run_czsl(*arguments, cwd=".", ok=True):
    """Run a czsl command, and return its standard output.

    With `ok=False` it must fail with a `CzslError`, and its notes and that error follow the output.
    """
    command = typer.main.get_command(cli.app)
    stdout = io.StringIO()
    stderr = io.StringIO()
    outcome = contextlib.nullcontext() if ok else pytest.raises(CzslError)
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        outcome as failure,
    ):
        exit_status = command(list(map(str, arguments)), standalone_mode=False)
        assert not exit_status
    if ok:
        return stdout.getvalue()
    return f"{stdout.getvalue()}{stderr.getvalue()}{failure.value}"
