"""From an audio file to features, with PyAV, soundfile, soxr and NumPy."""
