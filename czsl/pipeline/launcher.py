"""Where a training runs: in this process, in several, or on a cluster."""

from czsl.compute import processes, slurm
from czsl.config import paths
from czsl.config.params import Compute
from czsl.model.description import Settings

MEMORY_ADVICE = "The features do not fit. Set compute.device to cpu, or use a smaller backbone."


def delegate_training(settings: Settings, compute: Compute, *command: str) -> bool:
    """Run a training stage as a SLURM job or in worker processes, if `compute` asks for that.

    Return True if it ran there, and False if the caller must train by itself. `command` is the
    stage's module and arguments. Only a training of adapters in the image tower is slow enough to
    get several processes.
    """
    wide = settings.tuned.adapters
    if slurm.run_as_job(compute, paths.job_logs(), *command, wide=wide):
        return True
    return wide and processes.launch_workers(compute.processes, *command)
