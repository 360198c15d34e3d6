"""What a launcher says in the environment. Reading it needs no MPI."""

import os

# Open MPI; MPICH and Intel MPI; MVAPICH; Slurm, whose variables another launcher may inherit.
_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)


def _first(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name)), None)


def launched_size() -> int | None:
    """How many processes were started, or None if a launcher leaves that to MPI."""
    unsaid = "PMI_RANK" in os.environ or "PMIX_RANK" in os.environ
    return _first(_SIZES) or (None if unsaid else 1)


def local_rank() -> int:
    """This process's number among those on its machine."""
    return _first(_LOCAL_RANKS) or 0
