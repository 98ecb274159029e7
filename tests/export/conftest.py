from tests.trained_models import trained_folder, use

__all__ = ["trained_folder", "use"]
