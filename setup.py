"""Package layout. Everything else is declared in pyproject.toml."""

from setuptools import find_packages, setup

# `layers/` is installed as `tfengine.layers`, because users' experiments often have a `layers.py` of their own.
core = find_packages(include=["tfengine", "tfengine.*"], exclude=["tfengine.layers", "tfengine.layers.*"])
layers = [f"tfengine.{name}" for name in find_packages(include=["layers", "layers.*"])]

setup(
    packages=core + layers,
    package_dir={"tfengine": "tfengine", "tfengine.layers": "layers"},
    package_data={
        "tfengine": [
            "py.typed",
            "arithmetic/kernels/*",
            "distributed/transports/nccl_op/*",
            "distributed/horovod_install/patches/added/*.h",
        ]
    },
)
