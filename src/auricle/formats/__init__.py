"""Readers and writers of event tables and score files."""
