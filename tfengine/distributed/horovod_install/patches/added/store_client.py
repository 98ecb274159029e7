"""Python objects in the launcher's key-value stores. Each is signed for its place, and checked before unpickling."""

import hmac
import pickle
import urllib.request
from typing import Any

import cloudpickle
from horovod.runner.added import admission

_DIGEST_BYTES = 32


def put_data_into_kvstore(addr: str, port: int, scope: str, key: str, value: object) -> None:
    pickled = cloudpickle.dumps(value)
    _request("PUT", f"{addr}:{port}/{scope}/{key}", _signature(scope, key, pickled) + pickled)


def read_data_from_kvstore(addr: str, port: int, scope: str, key: str) -> Any:
    return load_signed(scope, key, _request("GET", f"{addr}:{port}/{scope}/{key}"))


def load_signed(scope: str, key: str, signed: bytes) -> Any:
    signature, pickled = signed[:_DIGEST_BYTES], signed[_DIGEST_BYTES:]
    if not hmac.compare_digest(signature, _signature(scope, key, pickled)):
        raise PermissionError(f"{scope}/{key} is not signed with this job's secret")
    return pickle.loads(pickled)


def _signature(scope: str, key: str, pickled: bytes) -> bytes:
    return hmac.digest(admission.key_for(f"value {scope}/{key}"), pickled, "sha256")


def _request(method: str, place: str, body: bytes | None = None) -> bytes:
    headers = {"Authorization": f"Bearer {admission.store_token()}"}
    request = urllib.request.Request(f"http://{place}", body, headers, method=method)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # the site's proxy must not see the token
    try:
        with direct.open(request) as response:
            return response.read()
    except OSError as error:
        raise RuntimeError(f"{method} {place} failed: {error}") from error
