"""Consumers of a listener's messages, and the queues that decouple them from inference."""
