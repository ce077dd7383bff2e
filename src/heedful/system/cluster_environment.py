"""The `ClusterEnvironment` through which Lightning finds the other ranks."""

from typing import override

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from heedful.system.cluster import count_started_ranks, is_distributed, is_slurm_rank


class SlurmStepEnvironment(SLURMEnvironment):
    """The tasks of one `srun` step, which `check_started_ranks` has validated.

    Lightning's class reads the variables of the whole allocation, and needs `--ntasks-per-node`.
    """

    @override
    def world_size(self) -> int:
        return count_started_ranks()

    @override
    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass

    @staticmethod
    @override
    def _validate_srun_variables() -> None:
        pass


def build_cluster_environment() -> ClusterEnvironment:
    """Build the plugin for `Trainer(plugins=...)`, so that Lightning does not detect one itself."""
    if is_slurm_rank():
        return SlurmStepEnvironment(auto_requeue=False)
    return TorchElasticEnvironment() if is_distributed() else LightningEnvironment()
