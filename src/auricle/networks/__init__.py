"""PyTorch modules. Their attribute names are the tensor names of stored runs: see `training/migrations.py`."""
