"""The Python examples of the manual's page on exports."""

from tests.manual.pages import PAGES, blocks

SAVED_MODEL, OPEN_ONNX, GREEDY_CTC, BUILT_IDS, PRETRAINED_IDS, DECODE = blocks(PAGES["export"], "python")


def run_examples(*examples, text="Where is my card?", **names):
    """Open model.onnx, and run the examples on `text`. Return their variables."""
    exec("".join([OPEN_ONNX, *examples]).replace('"Where is my card?"', repr(text)), names)
    return names
