"""The TCP transport among threads, and the order of a step's collectives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tfengine.backend import tf
from tfengine.distributed import Launch
from tfengine.distributed.collectives import Collectives
from tfengine.distributed.supervisor import free_addresses
from tfengine.distributed.transports.tcp import TcpTransport


@pytest.mark.parametrize("num_ranks", [2, 3, 5])
def test_all_ranks_get_the_same_bits_of_the_sum(num_ranks):
    addresses, random = free_addresses(num_ranks), np.random.default_rng(0)
    # The last two go round the ring, and one is more than the sockets can buffer.
    shapes = [((1,), "int32"), ((3, 5), "float64"), ((16_387,), "float32"), ((3_000_001,), "float32")]
    values = [(random.standard_normal((num_ranks, *shape)) * 100).astype(dtype) for shape, dtype in shapes]

    def run(rank):
        transport = TcpTransport(Launch("TF_CONFIG", rank, num_ranks, rank, num_ranks, addresses), None, b"key")
        transport.connect()
        sums = [transport.sum(array[rank], channel=1, turn=turn) for turn, array in enumerate(values)]
        transport.close()
        return sums

    with ThreadPoolExecutor(num_ranks) as ranks:
        first, *others = ranks.map(run, range(num_ranks))
    for found, array in zip(first, values, strict=True):
        np.testing.assert_allclose(found, array.sum(0, "float64"), atol=1e-3)
    for sums in others:
        np.testing.assert_equal(sums, first)


def test_collectives_run_in_the_order_in_which_they_were_added():
    """The input of the first takes the most ops, so TensorFlow would get to it last."""
    order = []

    def all_reduce(tensor, *, on_cpu):
        return tf.numpy_function(lambda value: order.append(int(value)) or value, [tensor], tensor.dtype)

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        collectives, zero = Collectives(all_reduce), tf.compat.v1.placeholder(tf.float32, [])
        for number in range(6):
            value = zero + number
            for _ in range(20 * (6 - number)):
                value += tf.sin(zero)
            collectives.sum(value)
        session.run(collectives.last, {zero: 0})
    assert order == list(range(6))
