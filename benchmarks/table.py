"""Print one Markdown table of speed and memory."""

import argparse

import torch

from benchmarks import (
    commands,
    evaluation,
    growth,
    images,
    review,
    rivals,
    streaming,
    synthetic,
    timing,
    training,
)
from czsl.compute import runtime
from czsl.config.params import Compute

GROUPS = {
    group.__name__: group
    for group in (
        training.steps,
        training.prompts,
        training.scaling,
        streaming.streaming,
        evaluation.evaluator,
        evaluation.open_world,
        rivals.figure3,
        rivals.rivals_open_world,
        images.extraction,
        images.cpu_engines,
        growth.growth,
        review.review,
        images.check,
        commands.commands,
        commands.commands_on_ut_zappos,
    )
}


def main() -> None:
    """Run the benchmarks that the command line selects, and print one Markdown table of results."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument(
        "--size", choices=synthetic.SIZES, default="full" if torch.cuda.is_available() else "small"
    )
    parser.add_argument("--compile", action="store_true", help="as compute.compile=always")
    parser.add_argument("--cuda-graphs", action="store_true", help="as compute.cuda_graphs=true")
    options = parser.parse_args()
    compute = Compute(
        compile="always" if options.compile else "never", cuda_graphs=options.cuda_graphs
    )
    run = runtime.local(compute)
    machine = ", ".join(f"{key}: {run.describe()[key]}" for key in ("device", "precision", "torch"))
    print(f"{machine}, size: {options.size}\n\n{timing.HEADER}", flush=True)
    for name in options.only:
        GROUPS[name](synthetic.SIZES[options.size], run)
