"""Print the GFLOP/s that this machine keeps up on large float32 matrices: the better of TensorFlow and NumPy."""

import time
from collections.abc import Callable

import numpy as np

from tfengine.backend import tf

SIZE, SECONDS = 2048, 2.0


def rate_of(multiply: Callable[[], object]) -> float:
    multiply()
    began, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < SECONDS:
        multiply()
        count += 1
    return 2 * SIZE**3 * count / seconds / 1e9


if __name__ == "__main__":
    array = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    tensor = tf.constant(array)
    print(max(rate_of(lambda: tf.matmul(tensor, tensor)), rate_of(lambda: array @ array)))
