"""The service: sources, history, HTTP API and notifications around one shared model."""
