"""The measures of each kind of task, from references and hypotheses. `eval`, `score` and training share them.

`labels.py` and `spans.py` compare classes and tags by position. `text.py` and `bleu.py` compare texts. `results.py`
gives every kind the same form, for JSON and for a report. Nothing here needs TensorFlow.
"""
