"""The job's secret, the keys that come from it, and the address on which the job's servers listen."""

import hmac
import os
import secrets

SECRET = "HOROVOD_JOB_SECRET"
STORE_TOKEN = "HOROVOD_STORE_TOKEN"
LOOPBACK = "127.0.0.1"

_secret = os.environ.get(SECRET) or secrets.token_hex(32)
_address = LOOPBACK if os.environ.get("HOROVOD_GLOO_RENDEZVOUS_ADDR") == LOOPBACK else ""


def begin_job() -> None:
    """In the launcher. No job inherits a secret, not even from the job that starts it."""
    global _secret, _address
    _secret, _address = secrets.token_hex(32), ""


def key_for(purpose: str) -> bytes:
    return hmac.digest(_secret.encode(), f"horovod {purpose}".encode(), "sha256")


def service_key() -> bytes:
    """Signs the requests to the driver, task and notification services."""
    return key_for("services")


def store_token() -> str:
    """Opens the key-value stores. It is sent as it is, so it signs nothing."""
    return key_for("store").hex()


def variables() -> dict[str, str]:
    """For the environment of every process of the job."""
    return {SECRET: _secret, STORE_TOKEN: store_token()}


def listen_at(address: str) -> str:
    """From now on, servers listen only at `address`, which is returned."""
    global _address
    _address = address
    return address


def listening_address() -> str:
    """Empty, for all interfaces, while the hosts of a job find out which of them they share."""
    return _address
