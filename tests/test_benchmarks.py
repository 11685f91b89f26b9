"""`make gpu-check` must not first fail on a borrowed GPU."""

import dataclasses

import pytest
import torch

from benchmarks import gpu_check, synthetic


def test_each_row_of_the_gpu_check_names_a_test():
    for file, selection in list(gpu_check.tests(on_gpu=True).values())[1:]:
        assert f"def {selection.split()[0]}" in (gpu_check.ROOT / file).read_text()


@pytest.mark.slow
def test_each_case_of_the_gpu_check_can_be_measured(monkeypatch):
    tiny = dataclasses.replace(synthetic.SIZES["small"], test_share=0.01, jpegs=16, repeats=1)
    monkeypatch.setitem(synthetic.SIZES, "small", tiny)
    for case in gpu_check.cases(torch.device("cpu")):
        assert case.measure().seconds > 0, case.name
