"""Times every command and its Python call beside a peer or a baseline: `python -m benchmarks`."""
