from tests.interruptions import after_batches, killed, stop

__all__ = ["after_batches", "killed", "stop"]
