"""What we change in Horovod's source before we build it: a module for each subject, and our own files in `added`."""

import hashlib
from pathlib import Path

from tfengine.distributed.horovod_install.patches import compiling, gloo, launcher, services

PATCHES = (*compiling.PATCHES, *gloo.PATCHES, *services.PATCHES, *launcher.PATCHES)


def apply_patches(source: Path) -> None:
    for patch in PATCHES:
        patch.apply(source)


def fingerprint() -> str:
    """Return a hash of eight characters that changes whenever a patch does."""
    return hashlib.sha256(b"".join(patch.content() for patch in PATCHES)).hexdigest()[:8]
