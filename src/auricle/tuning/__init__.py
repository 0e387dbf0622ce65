"""Tunes decoding parameters, and decodes, ensembles and packages score files."""
