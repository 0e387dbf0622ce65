"""Device selection, process groups under `torchrun`, and data loading."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader, Dataset

from auricle.core.errors import UsageError
from auricle.core.parallel import get_cpu_count
from auricle.training.objective import Batch, BatchSource, DistributedContext
from auricle.training.recipe import TrainingSettings

MAX_WORKERS = 8


def select_device(training: TrainingSettings) -> torch.device:
    if training.device == "cuda" and not torch.cuda.is_available():
        raise UsageError("training.device is cuda, but PyTorch finds no CUDA device.")
    if training.device == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = True  # TF32 matrix products stay off: Muon's iteration diverges with them.
    return device


@contextmanager
def join_process_group(device: torch.device) -> Iterator[DistributedContext]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext()
        return
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(torch.distributed.get_rank(), torch.distributed.get_world_size())
    finally:
        torch.distributed.destroy_process_group()


@dataclass
class _BatchDataset(Dataset[Batch]):
    batches: BatchSource

    def __getitem__(self, index: int) -> Batch:
        return {name: torch.as_tensor(values) for name, values in self.batches(index).items()}


def load_batches(
    batches: BatchSource, training: TrainingSettings, first_step: int, device: torch.device
) -> Iterator[Batch]:
    """Yield the batch of each step from `first_step` on."""
    on_gpu, workers = device.type == "cuda", training.workers
    if workers is None:
        workers = min(get_cpu_count() - 1, MAX_WORKERS) if on_gpu else 0
    indices = range(first_step // training.repeats, -(-training.steps // training.repeats))
    loader = DataLoader(
        _BatchDataset(batches),
        None,
        sampler=indices,
        num_workers=workers,
        pin_memory=on_gpu,
        worker_init_fn=_limit_worker_threads,
    )
    for index, batch in zip(indices, loader, strict=True):
        device_batch = {name: values.to(device, non_blocking=True) for name, values in batch.items()}
        for _ in range(max(index * training.repeats, first_step), (index + 1) * training.repeats):
            yield device_batch


def _limit_worker_threads(worker_id: int) -> None:
    threadpool_limits(1)
