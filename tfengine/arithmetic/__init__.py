"""The back ends for the operations that take nearly all the time: matmuls, attention, layer norm, LSTMs and CTC.

`plain.Arithmetic` defines each operation in TensorFlow's ops. Its subclasses replace some for a CPU or a GPU.
"""
