"""Where a training runs: in this process, in several, or on a cluster."""

from czsl.compute import processes, slurm
from czsl.config import paths
from czsl.config.params import Compute
from czsl.model.description import Settings

ADVICE = "The features do not fit. Set compute.device to cpu, or use a smaller backbone."


def trained_elsewhere(settings: Settings, compute: Compute, *command: str) -> bool:
    """Whether other processes have run the command. Only adapters are worth several."""
    wide = settings.tuned.adapters
    if slurm.run_as_job(compute, paths.job_logs(), *command, wide=wide):
        return True
    return wide and processes.launch_workers(compute.processes, *command)
