"""Training steps, prompts, and how they scale."""

import math
import tempfile
from pathlib import Path

import torch

from benchmarks import synthetic
from benchmarks.synthetic import Size
from benchmarks.timing import Timing, measure, show
from czsl import runtime
from czsl.params import Compute
from czsl.runtime import Runtime
from czsl.training import data, loop
from czsl.training.step import Step
from czsl.vocabulary import Vocabulary

BATCH = 64


def _step(
    method: str, tuning: str, names: Vocabulary, size: Size, run: Runtime, plain: bool = False
) -> Timing:
    if plain:
        run = runtime.local(Compute(device=run.compute.device, precision="float32"))
    network, _ = synthetic.network(method, tuning, names, size.towers, run, dense=plain)
    network.accelerate(images=0)
    step, batch = Step(network.train(), 5e-4, 1e-5), synthetic.batch(network, BATCH)
    if plain:
        step.optimizer = torch.optim.Adam(network.parameters(), 5e-4, weight_decay=1e-5)
    quick = tuning == "heads" or run.on_gpu
    repeats = size.repeats * (5 if tuning == "heads" else 1)
    return measure(lambda: step([batch], 1, BATCH), run, repeats, warm_up=5 if quick else 1)


def _plain_step(method: str, tuning: str, names: Vocabulary, size: Size, run: Runtime) -> Timing:
    try:
        return _step(method, tuning, names, size, run, plain=True)
    except torch.OutOfMemoryError:  # in float32, ViT-L/14 fits few GPUs
        return Timing(math.nan, math.inf, math.nan)


def steps(size: Size, run: Runtime) -> None:
    for dataset in synthetic.DATASETS:
        for tuning in ("heads", "prompts", "adapters"):
            for method in ("cofad", "dpjl"):
                if dataset == "cgqa" or (method, tuning) == ("dpjl", "adapters"):
                    case = method, tuning, synthetic.vocabulary(dataset), size, run
                    show(
                        f"{method} `{tuning}` step, {dataset}",
                        _step(*case),
                        "plain",
                        _plain_step(*case),
                    )


def prompts(size: Size, run: Runtime) -> None:
    def timed(dense: bool) -> Timing:
        network, _ = synthetic.network(
            "csp", "prompts", synthetic.vocabulary("cgqa"), size.towers, run, dense
        )
        return measure(
            lambda: network.text(network.seen)["pairs"].sum().backward(), run, size.repeats
        )

    show("5,592 pair prompts, forward and backward", timed(False), "dense", timed(True))


def scaling(size: Size, run: Runtime) -> None:
    names = synthetic.vocabulary("cgqa")
    once, tenfold = (
        _step("cofad", "heads", v, size, run) for v in (names, synthetic.vocabulary("cgqa", 10))
    )
    show("cofad step, 10 × A+O (100 × A×O)", tenfold, "cgqa", once)

    def epoch(images: int) -> Timing:
        network, settings = synthetic.network("cofad", "heads", names, "small", run)
        source = data.Cached(
            {
                "train": synthetic.features(network, images),
                "val": synthetic.features(network, images // 10),
            },
            run,
        )
        labels = data.training_labels(names, synthetic.labels(names, "train", images))
        val_labels = synthetic.labels(names, "val", images // 10)
        with tempfile.TemporaryDirectory() as folder:
            state = Path(folder, "state")
            return measure(
                lambda: loop.fit(network, source, labels, val_labels, settings, state), run, 1, 0
            )

    show("cofad epoch, 269,200 images", epoch(269_200), "26,920 images", epoch(26_920))
