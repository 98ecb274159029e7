"""What `tfengine install-horovod` runs on two ranks to prove the build."""

import os
import sys

import numpy as np

from tfengine.config.settings import RunSettings
from tfengine.distributed.joining import join
from tfengine.distributed.launch import detect_launch
from tfengine.distributed.options import DistributedOptions

if __name__ == "__main__":
    context = join(detect_launch(os.environ), DistributedOptions(timeout=60), RunSettings())
    total = context.sum(np.array([1.0, 10.0]) * (context.rank + 1)).tolist()
    context.close()
    if total != [3.0, 30.0]:
        sys.exit(f"error: the all-reduce gave {total}, not [3.0, 30.0].")
