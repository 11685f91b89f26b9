"""A frozen image tower outside torch: as an ONNX graph, and in OpenVINO."""

import logging
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from czsl.backbones.image import ImageTower
from czsl.backbones.parts import Parts
from czsl.compute.runtime import Runtime


def to_onnx(graph: nn.Module, tower: ImageTower, names: list[str], path: Path) -> None:
    """For one image at a time, since a method's code need not keep the batch's size open."""
    blank = torch.zeros(1, 3, *tower.geometry.size, dtype=torch.uint8)
    for library in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        graph = graph.eval().requires_grad_(False)
        program = torch.onnx.export(graph, (blank,), output_names=names, verbose=False)
    assert program
    for node in program.model.graph.all_nodes():  # they name this machine's files
        node.metadata_props.clear()
    program.save(path)


class AsTuple(nn.Module):
    def __init__(self, tower: ImageTower) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.tower(pixels).values())


def openvino() -> Any:
    """Without its converter, whose import reports to Intel."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def beats_torch(runtime: Runtime) -> bool:
    """OpenVINO does in bfloat16, and in float32 with AVX-512. With AVX2, torch is ahead."""
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return not runtime.on_gpu and (runtime.bfloat16 or wide)


class OpenVINO:
    """Each core gets images of its own."""

    def __init__(self, tower: ImageTower, names: list[str], bfloat16: bool) -> None:
        """The tower is in float32, and `names` are those of its parts."""
        library, threads, self.names = openvino(), torch.get_num_threads(), names
        options = {
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        options |= {"INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32"}  # type: ignore[dict-item]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            to_onnx(AsTuple(tower), tower, names, path := Path(folder, "tower.onnx"))
            self._queue = library.AsyncInferQueue(
                library.Core().compile_model(path, "CPU", options)
            )

    def __call__(self, batch: Tensor) -> Parts:
        found: dict[int, list[np.ndarray]] = {}
        self._queue.set_callback(
            lambda request, index: found.update(
                {index: [x.data.copy() for x in request.output_tensors]}
            )
        )
        for index, image in enumerate(batch.cpu().split(1)):
            self._queue.start_async([image.contiguous().numpy()], index)
        self._queue.wait_all()
        parts = zip(*map(found.__getitem__, range(len(batch))), strict=True)
        return Parts(
            zip(self.names, (torch.from_numpy(np.concatenate(own)) for own in parts), strict=True)
        )
