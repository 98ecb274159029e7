from tests.interruptions import after_batches, killed, stop
from tests.trained_models import trained_folder, use

__all__ = ["after_batches", "killed", "stop", "trained_folder", "use"]
