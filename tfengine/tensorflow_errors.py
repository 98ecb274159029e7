"""Reduce an error of TensorFlow's runtime to its cause. Its message may hold pages of stack traces and node lists."""

import re

_MAX_LINES, _MAX_CHARACTERS = 3, 500
# A failed copy to the GPU, cuDNN and cuBLAS do not report a full GPU as `ResourceExhaustedError`.
_OUT_OF_MEMORY = re.compile(r"Dst tensor is not initialized|CUDA_ERROR_OUT_OF_MEMORY|_STATUS_ALLOC_FAILED")
_ON_GPU = re.compile(r"GPU|CUDA|CUDNN|CUBLAS|Dst tensor")
_BOILERPLATE = re.compile(
    r"\[\[|Hint:|Graph execution error|Colocation |Root Member|\d+ (root error|successful|derived)"
)


def is_from_tensorflow(error: BaseException) -> bool:
    """Return whether an error is a `tf.errors.OpError`, without importing TensorFlow."""
    return any(kind.__name__ == "OpError" and "tensorflow" in kind.__module__ for kind in type(error).__mro__)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether TensorFlow has failed because the host or the GPU ran out of memory."""
    if not is_from_tensorflow(error):
        return False
    return type(error).__name__ == "ResourceExhaustedError" or bool(_OUT_OF_MEMORY.search(str(error)))


def describe_failure(error: BaseException, *, keys_to_lower: str = "batch_size or max_seqs") -> str:
    """Return the cause of a `tf.errors.OpError` in a few lines, with a remedy if memory ran out."""
    message = str(getattr(error, "message", error))
    if not is_out_of_memory(error):
        return _cause(message) or type(error).__name__
    memory = "GPU memory" if _ON_GPU.search(message) else "memory"
    shape = re.search(r"tensor with shape ?(\[[\d,]*\])", message)
    tensor = f" for a tensor of shape {shape[1]}" if shape else ""
    return f"out of {memory}{tensor}. Lower {keys_to_lower}, or make the network smaller."


def _cause(message: str) -> str:
    """Return TensorFlow's message without its stack traces, node lists and repetitions."""
    message = re.split(r"\nOriginal stack trace for ", message)[0]
    message = re.sub(r"(?s)Detected at node .*?\nNode: '[^\n]*\n", "", message)
    if root := re.search(r"(?s)\(0\) [A-Z_]+: (.*?)(?=\n +\(1\) |\Z)", message):
        message = root[1]  # a step on a GPU reports the same cause once for each device
    message = re.sub(r"(?s)Traceback \(most recent call last\):.*", "", message)  # of a Python function in the graph
    host_ops = re.findall(r"(?m)^(\w+): CPU *$", message)
    if host_ops:
        message = message.partition("\nColocation Debug Info")[0]
    lines = [line.strip() for line in message.splitlines()]
    lines = [line[:_MAX_CHARACTERS] for line in lines if line and not _BOILERPLATE.match(line)][:_MAX_LINES]
    if host_ops:
        lines.append(f"No GPU kernel: {', '.join(sorted(set(host_ops)))}.")
    return "\n  ".join(lines)
