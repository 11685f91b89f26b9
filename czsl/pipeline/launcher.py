"""Where a training runs: in this process, in several, or on a cluster."""

from czsl.compute import processes, slurm
from czsl.config import paths
from czsl.config.params import Compute
from czsl.model.description import Settings

MEMORY_ADVICE = "The features do not fit. Set compute.device to cpu, or use a smaller backbone."


def delegate_training(settings: Settings, compute: Compute, *command: str) -> bool:
    """Run the stage as a SLURM job or in several processes, if `compute` asks for that.

    It returns whether it did. Only a training with adapters is worth more than one process.
    """
    wide = settings.tuned.adapters
    if slurm.run_as_job(compute, paths.job_logs(), *command, wide=wide):
        return True
    return wide and processes.launch_workers(compute.processes, *command)
