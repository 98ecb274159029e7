"""Find out from the environment who started this process, and as which rank."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfengine.errors import UserError

SUPERVISED = "TFENGINE_SUPERVISED"
"""The environment variable that `--nproc` sets for its ranks, together with TF_CONFIG."""

_HOROVOD_VARIABLES = {
    "horovodrun": ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK", "HOROVOD_LOCAL_SIZE"),
    "Open MPI": tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    "MPICH": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}


@dataclass(frozen=True)
class Launch:
    """A process's place in a job, as its launcher has described it. The defaults describe a single process.

    :param launcher: What started the job: ``"--nproc"``, ``"horovodrun"``, ``"Open MPI"``, ``"MPICH"``, ``"Slurm"`` or
        ``"TF_CONFIG"``. Empty for a single process.
    :param rank: The number of this process in the job, from 0.
    :param num_ranks: The number of processes in the job.
    :param local_rank: The number of this process among those on its host, from 0.
    :param num_local_ranks: The number of processes on this host.
    :param addresses: Each rank's ``host:port``, in the order of the ranks. Empty under ``horovodrun`` and ``mpirun``.
    """

    launcher: str = ""
    rank: int = 0
    num_ranks: int = 1
    local_rank: int = 0
    num_local_ranks: int = 1
    addresses: Sequence[str] = ()
    """Each rank's `host:port`. Empty under the launchers that go with Horovod."""

    @property
    def is_on_one_host(self) -> bool:
        return self.num_local_ranks == self.num_ranks


def detect_launch(environment: Mapping[str, str], *, trust_allocation: bool = False) -> Launch:
    """Return this process's place in the job, from the launcher's environment variables.

    A Slurm batch script has the variables of its whole allocation, but is one process. So those count only with
    `trust_allocation`, whereas the variables of an `srun` step always do.
    """
    try:
        if SUPERVISED in environment:
            return _from_tf_config("--nproc", environment["TF_CONFIG"])
        has_step = "SLURM_STEP_NUM_TASKS" in environment
        for launcher, names in _HOROVOD_VARIABLES.items():
            # srun sets MPICH's first two as well.
            required = names if has_step else names[:2]
            if all(name in environment for name in required):
                rank, size = (int(environment[name]) for name in names[:2])
                return Launch(
                    launcher, rank, size, int(environment.get(names[2], 0)), int(environment.get(names[3], 1))
                )
        if environment.get("TF_CONFIG", "").strip() not in ("", "{}"):
            return _from_tf_config("TF_CONFIG", environment["TF_CONFIG"])
        if _is_interactive_shell(environment):
            return Launch()
        if has_step or ("SLURM_PROCID" in environment and (trust_allocation or int(environment["SLURM_PROCID"]))):
            return _from_slurm(environment)
        if "RANK" in environment and int(environment.get("WORLD_SIZE", 1)) > 1:
            raise UserError("RANK and WORLD_SIZE are set, as by torchrun. Use --nproc, horovodrun, srun or TF_CONFIG.")
    except UserError:
        raise
    except (KeyError, ValueError) as error:
        raise UserError(f"the launcher's variables are incomplete or malformed ({error}). Check them.") from None
    return Launch()


def _is_interactive_shell(environment: Mapping[str, str]) -> bool:
    """Return whether we run in a shell like `srun -n4 --pty bash`, which describes four tasks but runs in one."""
    if "SLURM_PTY_PORT" not in environment or environment.get("SLURM_PROCID", "0") != "0":
        return False
    try:
        _, *arguments = Path(f"/proc/{environment['SLURM_TASK_PID']}/cmdline").read_bytes().split(b"\0")
    except (KeyError, OSError):
        return True
    # A task that was given a script or a command runs that as every rank.
    return all(argument.startswith(b"-") for argument in arguments if argument)


def _from_addresses(launcher: str, rank: int, addresses: Sequence[str]) -> Launch:
    if not 0 <= rank < len(addresses) or len(set(addresses)) < len(addresses):
        raise UserError(f"{launcher}: rank {rank} needs a place of its own among {list(addresses)}.")
    hosts = [address.rpartition(":")[0] for address in addresses]
    return Launch(launcher, rank, len(hosts), hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank]), addresses)


def _from_tf_config(launcher: str, text: str) -> Launch:
    """Parse the JSON of TF_CONFIG. A chief, if there is one, becomes rank 0."""
    try:
        description = json.loads(text)
        cluster, task = description["cluster"], description["task"]
        chiefs = list(cluster.get("chief", ()))
        addresses = [*chiefs, *cluster.get("worker", ())]
        rank = {"chief": 0, "worker": len(chiefs)}[task["type"]] + int(task["index"])
        if set(cluster) <= {"chief", "worker"} and all(re.fullmatch(r".+:\d+", address) for address in addresses):
            return _from_addresses(launcher, rank, addresses)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
    raise UserError(f"TF_CONFIG: expected workers and at most a chief, as in {example}, found {text}")


def _from_slurm(environment: Mapping[str, str]) -> Launch:
    """Derive the ranks' addresses from Slurm's node list and task counts, with ports chosen by the job's id."""

    def first(*names: str) -> str | None:
        return next((environment[f"SLURM_{name}"] for name in names if f"SLURM_{name}" in environment), None)

    size = int(first("STEP_NUM_TASKS", "NTASKS") or 1)
    if size == 1:
        return Launch()
    hosts = expand_hosts(first("STEP_NODELIST", "JOB_NODELIST") or environment["SLURM_NODELIST"])
    counts = []
    for part in (first("STEP_TASKS_PER_NODE", "TASKS_PER_NODE") or f"{size // len(hosts)}(x{len(hosts)})").split(","):
        count, _, repeats = part.removesuffix(")").partition("(x")
        counts += [int(count)] * int(repeats or 1)
    # Jobs that share a host must not share ports.
    job = int(first("JOB_ID") or 0) * 7 + int(first("STEP_ID") or 0)
    port = int(environment.get("TFENGINE_PORT") or 20000 + job % 190 * 64)
    places = [f"{host}:{port + slot}" for host, count in zip(hosts, counts, strict=True) for slot in range(count)]
    launch = _from_addresses("Slurm", int(environment["SLURM_PROCID"]), places)
    if len(places) != size or int(first("LOCALID") or launch.local_rank) != launch.local_rank:
        raise UserError("Slurm: the ranks have to fill one node after the other. Use srun --distribution=block.")
    return launch


def expand_hosts(hosts: str) -> list[str]:
    """Expand a Slurm host list such as "gpu[08-10,12],login" to the names of its hosts."""
    names = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hosts):
        if not (match := re.search(r"\[(.*?)\]", pattern)):
            names.append(pattern)
            continue
        for low, _, high in (span.partition("-") for span in match[1].split(",")):
            for number in range(int(low), int(high or low) + 1):
                names += expand_hosts(f"{pattern[: match.start()]}{number:0{len(low)}d}{pattern[match.end() :]}")
    return names
