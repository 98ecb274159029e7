"""General helpers that configs import from RETURNN."""

import os

__all__ = ["cf", "cleanup_env_var_path"]


def cf(filename: str) -> str:
    """Stands for a cluster's cache manager. Files are read where they are."""
    return filename


def cleanup_env_var_path(env_var: str, path_prefix: str) -> None:
    """Drop from a list of paths those in or below a folder."""
    if env_var in os.environ:
        folder = path_prefix.rstrip("/")
        paths = os.environ[env_var].split(":")
        os.environ[env_var] = ":".join(path for path in paths if not f"{path}/".startswith(f"{folder}/"))
