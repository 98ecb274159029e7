"""Print the GFLOP/s of matmuls of large float32 matrices, a few in each round, until the process is ended.

python matmul_rate.py NumPy|PyTorch|tfengine
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

SIZE, SAMPLES = 2048, 3


def in_numpy(left: Any, right: Any) -> Callable[[], object]:
    result = np.empty_like(left)
    return lambda: np.matmul(left, right, out=result)


def in_torch(left: Any, right: Any) -> Callable[[], object]:
    import torch

    first, second, result = torch.from_numpy(left), torch.from_numpy(right), torch.empty(SIZE, SIZE)
    return lambda: torch.mm(first, second, out=result)


def in_tfengine(left: Any, right: Any) -> Callable[[], object]:
    from tfengine.arithmetic.compiling import load_kernels
    from tfengine.arithmetic.native import NativeArithmetic
    from tfengine.arithmetic.weights import Weight
    from tfengine.backend import tf, tune_process

    tune_process()
    load_kernels(len(os.sched_getaffinity(0)))
    with tf.Graph().as_default():
        first, second = (tf.Variable(x) for x in (left, right))  # constants would be multiplied only once
        corner = NativeArithmetic().project(first.value(), Weight(second.value()))[0, 0]
        session = tf.compat.v1.Session()
        session.run([first.initializer, second.initializer])
    return lambda: session.run(corner)


def rate_of(multiply: Callable[[], object]) -> float:
    began = time.perf_counter()
    multiply()
    return 2 * SIZE**3 / (time.perf_counter() - began) / 1e9


def main(library: str) -> None:
    prepare = {"NumPy": in_numpy, "PyTorch": in_torch, "tfengine": in_tfengine}[library]
    multiply = prepare(*np.random.default_rng(0).random((2, SIZE, SIZE), np.float32))
    while True:
        time.sleep(0.02)  # the benchmark pauses the process here, rather than within a matmul
        print("round finished:", *(rate_of(multiply) for _ in range(SAMPLES)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
