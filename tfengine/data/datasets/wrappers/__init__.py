"""Datasets that join, split or transform other datasets."""
