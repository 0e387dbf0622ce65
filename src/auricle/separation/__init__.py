"""Separation of a mixture into stems."""
