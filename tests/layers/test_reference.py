import layer_examples
import layer_reference
import numpy as np
import pytest

from tests.networks import Net, random_seqs

EXAMPLES = [(name, False) for name in layer_examples.LAYERS] + [(name, True) for name in layer_examples.LOSSES]
EXAMPLES.remove(("kenlm", False))  # it needs files, and runs in test_language_model.py


def test_the_page_is_up_to_date():
    assert layer_reference.PAGE.read_text() == layer_reference.page(), "run: python tools/layer_reference.py"


@pytest.mark.parametrize(("name", "is_loss"), EXAMPLES)
def test_each_example_gives_the_axes_that_the_page_shows(name, is_loss):
    network = layer_examples.network_with(layer_examples.example_of(name, is_loss=is_loss))
    net = Net(network, layer_examples.EXTERN_DATA)
    result = net(data=random_seqs([5, 7], 6), classes=[[1, 2, 0, 3, 4], [4, 3, 2, 1, 0, 1, 2]])
    assert len(result.padded.shape) == len(net.output.dims) and np.isfinite(result.padded).all()
    assert all(dim.size in (None, size) for dim, size in zip(net.output.dims, result.padded.shape, strict=True))
    assert bool(result.losses) == is_loss
    assert all(np.isfinite(gradient).all() for gradient in result.gradients.values())
