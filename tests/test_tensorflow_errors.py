"""TensorFlow's own errors keep their cause."""

import pytest

from tfengine.backend import tf
from tfengine.tensorflow_errors import describe_failure

ON_TWO_DEVICES = """Graph execution error:

Detected at node 'output/gather' defined at (most recent call last):
    File "config.py", line 3, in <module>
Node: 'output/gather'
2 root error(s) found.
  (0) INVALID_ARGUMENT: indices[3] = 9 is not in [0, 5)
\t [[{{node output/gather}}]]
  (1) INVALID_ARGUMENT: indices[3] = 9 is not in [0, 5)
0 successful operations.

Original stack trace for 'output/gather':
  File "config.py", line 3, in <module>
"""
COLOCATION = """Cannot assign a device for operation embedding: Could not satisfy explicit device specification.
Colocation Debug Info:
Colocation group had the following types and supported devices:
ResourceSparseApplyMomentum: CPU
VarHandleOp: GPU CPU
"""


def test_the_cause_is_kept_once_without_the_traces():
    assert describe_failure(tf.errors.InvalidArgumentError(None, None, ON_TWO_DEVICES)) == (
        "indices[3] = 9 is not in [0, 5)"
    )
    assert describe_failure(tf.errors.InvalidArgumentError(None, None, COLOCATION)).endswith(
        "specification.\n  No GPU kernel: ResourceSparseApplyMomentum."
    )


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("ResourceExhaustedError", "OOM when allocating tensor with shape[32,900,4096] on /device:GPU:0"),
        ("InternalError", "Failed copying input tensor: Dst tensor is not initialized."),
        ("UnknownError", "CUDNN_STATUS_ALLOC_FAILED"),
    ],
)
def test_a_full_gpu_is_recognized(kind, message):
    assert describe_failure(getattr(tf.errors, kind)(None, None, message)).startswith("out of GPU memory")


def test_running_out_of_memory_names_the_layer_and_the_keys_to_lower(project):
    project.configure("""
        formula = "source(0) + tf.reduce_sum(tf.zeros([tf.shape(source(0))[0], 1 << 23, 1 << 23]))"
        network["huge"], network["output"]["from"] = {"class": "eval", "eval": formula, "from": "hidden"}, "huge"
    """)
    message = project.error("train")
    assert 'layer "huge" failed: out of memory' in message and "Lower batch_size, max_seqs" in message
