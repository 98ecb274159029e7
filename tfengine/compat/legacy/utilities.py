"""General helpers that configs import from RETURNN."""

import getpass
import os

__all__ = ["cf", "cleanup_env_var_path", "get_login_username"]


def cf(filename: str) -> str:
    """Return the file name unchanged. In RETURNN, this copies the file to a cluster node's local disk."""
    return filename


def cleanup_env_var_path(env_var: str, path_prefix: str) -> None:
    """Remove the paths in or below `path_prefix` from an environment variable such as PATH."""
    if env_var in os.environ:
        folder = path_prefix.rstrip("/")
        paths = os.environ[env_var].split(":")
        os.environ[env_var] = ":".join(path for path in paths if not f"{path}/".startswith(f"{folder}/"))


def get_login_username() -> str:
    """Return the name of the user who runs this process."""
    return getpass.getuser()
