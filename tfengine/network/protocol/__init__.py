"""All that a layer or a loss may import from the network core.

What a class implements: `layer`, `loss`, `capabilities`, `search`.
What the builder hands to it: `contexts`, backed by `build`, `lengths` and `dialect`. `registry` names the classes.
Helpers for `infer`: `alignment`, `initializers`, `out_type`.
Helpers for `emit`: `arithmetic`, `layout`, `padding`, `logits`, `expressions`.
"""
