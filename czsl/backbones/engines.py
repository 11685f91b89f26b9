"""This module runs a frozen image tower outside torch: as an ONNX graph, and in OpenVINO."""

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
    """Export the module `graph` to an ONNX file at `path`, with outputs called `names`.

    The file's input is one uint8 image [1, 3, H, W] of the size that `tower` takes. The batch size
    is fixed at 1, because the code in `graph` may not be exportable for a variable one.
    """
    blank = torch.zeros(1, 3, *tower.geometry.size, dtype=torch.uint8)
    for library in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        graph = graph.eval().requires_grad_(False)
        program = torch.onnx.export(graph, (blank,), output_names=names, verbose=False)
    assert program
    for node in program.model.graph.all_nodes():  # their metadata has local file paths
        node.metadata_props.clear()
    program.save(path)


class AsTuple(nn.Module):
    """This wrapper makes an image tower return a tuple, as the ONNX exporter needs."""

    def __init__(self, tower: ImageTower) -> None:
        """Wrap an image tower, so that its named features are returned as a plain tuple."""
        super().__init__()
        self.tower = tower

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the image tower's feature tensors for uint8 [B, 3, H, W], without their names.

        They are in the order of the tower's own dict, which starts with the image's embedding.
        """
        return tuple(self.tower(pixels).values())


def openvino() -> Any:
    """Import and return the openvino package, while blocking its model converter's import.

    The converter, `openvino.tools.ovc`, would send usage data to Intel.
    """
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def beats_torch(runtime: Runtime) -> bool:
    """Return whether OpenVINO encodes images faster than torch on this runtime.

    It does on a CPU in bfloat16, and in float32 with AVX-512. With AVX2, torch is ahead.
    """
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    is_faster = runtime.precision == "bfloat16" or (runtime.precision == "float32" and has_avx512)
    return is_faster and not runtime.on_gpu


class OpenVINO:
    """This is an image tower compiled by OpenVINO, in which each core gets images of its own."""

    def __init__(self, tower: ImageTower, names: list[str], bfloat16: bool) -> None:
        """Export a float32 image tower to ONNX, and compile it with OpenVINO for the CPU.

        `names` are the names of the tower's feature tensors, in order. With `bfloat16`, inference
        runs in that precision.
        """
        self.names = names
        library = openvino()
        threads = torch.get_num_threads()
        options = {
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        }
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "tower.onnx")
            to_onnx(AsTuple(tower), tower, names, path)
            compiled = library.Core().compile_model(path, "CPU", options)
            self._queue = library.AsyncInferQueue(compiled)

    def __call__(self, batch: Tensor) -> Parts:
        """Encode uint8 images [B, 3, H, W] in OpenVINO, and return their named feature tensors."""
        outputs_by_image: dict[int, list[np.ndarray]] = {}

        def collect(request: Any, index: int) -> None:
            """Save a finished inference request's outputs as those of image number `index`.

            They are copied, because OpenVINO reuses the request for another image.
            """
            outputs_by_image[index] = [output.data.copy() for output in request.output_tensors]

        self._queue.set_callback(collect)
        for index, image in enumerate(batch.cpu().split(1)):
            self._queue.start_async([image.contiguous().numpy()], index)
        self._queue.wait_all()
        in_order = [outputs_by_image[index] for index in range(len(batch))]
        parts = Parts()
        for name, rows in zip(self.names, zip(*in_order, strict=True), strict=True):
            parts[name] = torch.from_numpy(np.concatenate(rows))
        return parts
