"""Use a trained model.

`forward.py` and `search.py` run it over a dataset, with `ordered_results.py` and `journal.py`. `predictor.py` runs it
on raw inputs, which `raw_inputs.py` converts, and `heads.py` decides what its result is. `decoding.py` and
`hypotheses.py` turn an output into labels and text.
"""
