"""Say what a published config needs, from an error of `tfengine check`."""

import re

_OWN_MODULE = "Needs its authors' layer class {}, from a module beside the config that is not loaded here"
CAUSES = {
    r"unexpected keyword argument '(\w+)'": "Broken in itself: it calls its own function with the keyword {}",
    r"cannot access local variable '(\w+)'": "Broken in itself: it reads its variable {} before setting it",
    r'"target": extern_data has no key "(\w+)"': "Broken in itself: it does not declare its target {}",
    r'"subnetwork": expected a dict, found None': 'Broken in itself: a sub-network lacks the option "subnetwork"',
    r'"(hmm_factorization|addonehot)" is unknown': _OWN_MODULE,
    r'"(\w+)" is unknown or unsupported': "Needs {}, which neither tfengine nor the config defines",
    r"No module named '(\w+)'": "Needs its authors' module {}",
    r"FileNotFoundError: (\S+) not found": "Needs its authors' file {}",
    r'"dim": must be at least 1, found 0|no feature axis of known size': (
        "Needs the size of its vocabulary, which its authors gave on the command line"
    ),
    r'"(\w+)" of RETURNN\'s layer is not supported': "Needs a layer class to read the attribute {} of another layer",
}
"""What the errors in commit 2283661 mean, as found by reading those configs. The first match counts."""


def need_of(message: str) -> str:
    """Return the cause of an error if it is known, and otherwise the error without the names of its file and layer."""
    first_line = message.splitlines()[0]
    for pattern, need in CAUSES.items():
        if found := re.search(pattern, first_line):
            return need.format(*(f'"{name}"' for name in found.groups()))
    return re.sub(r'^config\.py:\S* |layer "[^"]*" | Choose from: .*', "", first_line)
