"""From an audio file to features, with soundfile, soxr and NumPy."""
