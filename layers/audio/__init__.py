"""Spectra and other signal processing in the graph."""
