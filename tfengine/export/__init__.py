"""Write a trained model in formats that other programs read.

`exporter.py` calls the module of a format (`saved_model.py`, `onnx_file.py`, `safetensors_file.py`), `comparison.py`
compares the result with tfengine's own, and `destinations.py` gives it its name. The other modules build the parts of
the exported graph.
"""
