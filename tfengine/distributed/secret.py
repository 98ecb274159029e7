"""The shared secret with which the ranks of a job authenticate each other."""

import contextlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tfengine.distributed.launch import Launch
from tfengine.errors import UserError

SECRET_VARIABLE = "TFENGINE_SECRET"
_HOROVOD_VARIABLE = "HOROVOD_JOB_SECRET"
SIGNATURE_BYTES = 32
_LEAST_LENGTH = 16


def job_key(launch: Launch, environment: Mapping[str, str]) -> bytes:
    """Return the key that signs this job's handshakes and messages.

    It is derived from the user's secret and the job.
    """
    slurm_step = [environment.get(f"SLURM_{name}_ID") for name in ("JOB", "STEP")] if launch.launcher == "Slurm" else []
    job = repr([launch.num_ranks, list(launch.addresses), slurm_step])
    return sign(_secret(launch, environment).encode(), job.encode())


def how_to_share() -> str:
    """Return the remedy for ranks whose secrets differ."""
    return f"All ranks need the same {SECRET_VARIABLE} or, without it, the same file {_secret_file(os.environ)}."


def _secret_file(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config", "tfengine", "secret")


def sign(key: bytes, *parts: bytes | memoryview) -> bytes:
    """Return the HMAC-SHA256 of the parts, 32 bytes."""
    signature = hmac.new(key, digestmod="sha256")
    for part in parts:
        signature.update(len(part).to_bytes(8, "little"))
        signature.update(part)
    return signature.digest()


def _secret(launch: Launch, environment: Mapping[str, str]) -> str:
    """Return horovodrun's secret for the job, or else that in the environment, or else that in the user's file."""
    if launch.launcher == "horovodrun":
        if not environment.get(_HOROVOD_VARIABLE):
            raise UserError(
                f"horovodrun started {launch.num_ranks} ranks, but this build of Horovod admits anyone to a job. "
                "Run `tfengine install-horovod`, or use `tfengine train --nproc N`."
            )
        return environment[_HOROVOD_VARIABLE]
    source, secret = SECRET_VARIABLE, environment.get(SECRET_VARIABLE)
    if secret is None:
        path = _secret_file(environment)
        source, secret = str(path), _read_or_create(path)
    if len(secret.strip()) < _LEAST_LENGTH:
        raise UserError(f"{source}: the secret is too short. Give it at least {_LEAST_LENGTH} random characters.")
    return secret.strip()


def _read_or_create(path: Path) -> str:
    """Read the user's secret file, creating it first if needed. Refuse one that other users can access."""
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", prefix=".", dir=path.parent) as scratch:  # readable by its owner
                print(secrets.token_hex(32), file=scratch, flush=True)
                os.fsync(scratch.fileno())
                with contextlib.suppress(FileExistsError):  # all ranks may try at once, and a link replaces nothing
                    os.link(scratch.name, path)
        with path.open(encoding="utf-8", errors="replace") as file:
            status = os.fstat(file.fileno())
            if status.st_mode & 0o077 or status.st_uid != os.geteuid():
                raise UserError(f"{path}: other users have access to this secret. Remove the file, to get a new one.")
            return file.read()
    except OSError as error:
        raise UserError(
            f"{path}: cannot hold the job's secret ({error.strerror}). Set {SECRET_VARIABLE} on all ranks."
        ) from None
