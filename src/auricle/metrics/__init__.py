"""Metrics of detectors and separators."""
