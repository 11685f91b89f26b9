"""This module checks many models' bundles with few ONNX exports, since an export is slow.

An export has two steps. The first traces the model, which is where a model's own code can go wrong,
so `traced_bundle` does that for every model. The second translates each torch operator, and needs
to be checked only once for each operator, which `assert_onnx_has_every_operator` does.
"""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnxruntime
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from czsl.backbones import engines
from czsl.serving import bundle, standalone


def blank_pixels(tower):
    """Return the black picture on which a model is traced."""
    return torch.zeros(1, 3, *tower.geometry.size, dtype=torch.uint8)


class TracedSession:
    """Stands in for onnxruntime's session, and runs the program that `torch.export` traces."""

    def __init__(self, graph):
        self.output_names = graph.output_names()
        with torch.no_grad():
            graph = graph.eval().requires_grad_(False)
            program = torch.export.export(graph, (blank_pixels(graph.tower),), strict=False)
        self.module = program.module()

    def get_outputs(self):
        return [SimpleNamespace(name=name) for name in self.output_names]

    @torch.no_grad()
    def run(self, _output_names, inputs):
        return [output.numpy() for output in self.module(torch.tensor(inputs["pixels"]))]


def traced_bundle(model, folder):
    """Return a model's `Bundle` on a traced program, after the check that `czsl bundle` makes."""
    predictor = bundle.open_for_export(model)
    folder.mkdir()
    bundle.write_metadata(predictor, folder)
    session = TracedSession(bundle.BundleGraph(predictor))
    with mock.patch.object(onnxruntime, "InferenceSession", return_value=session):
        script = standalone.Bundle(folder)
    pictures = bundle.write_check_pictures(folder)
    bundle.check_entries(predictor, pictures, [script.tag(picture) for picture in pictures])
    return script


class OperatorRecorder(TorchFunctionMode):
    """Records which torch functions are called, and with which types of tensor."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        dtypes = frozenset(arg.dtype for arg in args if isinstance(arg, torch.Tensor))
        self.operators.add((function, dtypes))
        return function(*args, **(kwargs or {}))


def covering_every_operator(graphs):
    """Return a few of the graphs that between them use every operator that any of them uses."""
    operators = {}
    for graph in graphs:
        pixels = blank_pixels(graph.tower)
        with torch.no_grad(), OperatorRecorder() as recorder:
            graph(pixels)
        operators[graph] = recorder.operators
    uncovered = set().union(*operators.values())
    chosen = []
    while uncovered:
        chosen.append(max(graphs, key=lambda graph: len(operators[graph] & uncovered)))
        uncovered -= operators[chosen[-1]]
    return chosen


class SideBySide(nn.Module):
    """Runs several graphs on one picture, each on a corner of the size that its tower takes."""

    def __init__(self, graphs):
        super().__init__()
        self.graphs = nn.ModuleList(graphs)

    def forward(self, pixels):
        outputs = []
        for graph in self.graphs:
            height, width = graph.tower.geometry.size
            outputs += graph(pixels[..., :height, :width])
        return tuple(outputs)


def assert_onnx_has_every_operator(graphs, picture, path):
    """Export all operators that the graphs use in one ONNX file, and compare it with torch."""
    chosen = covering_every_operator([graph.eval() for graph in graphs])
    largest = max((graph.tower for graph in chosen), key=lambda tower: tower.geometry.size)
    pixels = np.asarray(largest.resize(picture)).transpose(2, 0, 1)[None]
    combined = SideBySide(chosen)
    with torch.no_grad():
        expected = combined(torch.tensor(pixels))
    engines.to_onnx(combined, largest, [f"output_{i}" for i in range(len(expected))], path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    outputs = session.run(None, {"pixels": pixels})
    for output, tensor in zip(outputs, expected, strict=True):
        # Near ties may change places, so only the best answer is compared in its place.
        for part in (lambda array: array.flat[0], lambda array: np.sort(array, axis=None)):
            np.testing.assert_allclose(part(output / 1), part(tensor.numpy() / 1), 0, atol=2e-3)
