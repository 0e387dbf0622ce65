"""The steps of the training loop, with validation and checkpoints."""

import logging
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter

from auricle.core.progress import Progress
from auricle.networks.functional import convert_to_channels_last
from auricle.training.devices import load_batches
from auricle.training.objective import Batch, DistributedContext, Objective
from auricle.training.optimiser import build_optimisers, compute_lr_factor, find_encoder_parameters, supports_bfloat16
from auricle.training.recipe import TrainingSettings
from auricle.training.run import Run, TrainingState

LOG_INTERVAL_STEPS = 20  # Reading a loss synchronises the host with the device.

logger = logging.getLogger(__name__)


class TrainingLoop:
    def __init__(
        self,
        objective: Objective,
        training: TrainingSettings,
        device: torch.device,
        distributed: DistributedContext,
        channels_last: bool = True,
    ) -> None:
        self.objective, self.training = objective.to(device), training
        self.device, self.distributed = device, distributed
        if channels_last:
            convert_to_channels_last(objective)
        if training.encoder_learning_rate == 0:  # Saves their backward pass.
            for weight in find_encoder_parameters(objective):
                weight.requires_grad_(False)
        self.optimisers = build_optimisers(objective, training)
        self.uses_bfloat16 = (
            supports_bfloat16(device) if training.precision == "auto" else training.precision == "bfloat16"
        )
        self._forward: Callable[[Batch, int], dict[str, Tensor]] = objective
        if distributed.size > 1:
            self._forward = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)

    def train_step(self, batch: Batch, step: int, completed_fraction: float = 0) -> dict[str, Tensor]:
        """Update the weights on one batch, and return the loss terms."""
        # Seeding from the step means that a checkpoint needs no generator state.
        seed_sequence = np.random.SeedSequence((self.training.seed, step, self.distributed.rank))
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        part_count = self.training.accumulation
        parts = self.objective.split_batch(batch, part_count) if part_count > 1 else [batch]
        mean_losses: dict[str, Tensor] = {}
        for part in parts:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bfloat16):
                losses = {name: loss.float() / len(parts) for name, loss in self._forward(part, step).items()}
            torch.stack(list(losses.values())).sum().backward()
            mean_losses = {name: loss.detach() + mean_losses.get(name, 0) for name, loss in losses.items()}
        if self.training.gradient_limit:
            nn.utils.clip_grad_norm_(self.objective.parameters(), self.training.gradient_limit)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak_lr"] * compute_lr_factor(self.training, step, completed_fraction)
            optimiser.step()
            optimiser.zero_grad()
        self.objective.finish_step(step)
        return mean_losses

    def run_steps(self, run: Run, progress: Progress | None = None) -> TrainingState:
        training, is_main_process = self.training, self.distributed.rank == 0
        state = run.load_checkpoint(self.objective, self.optimisers)
        if state.step:
            logger.info("Resuming from step %d.", state.step)
        if self._get_completed_fraction(state) >= 1:
            return state
        writer = SummaryWriter(run.directory / "tensorboard", purge_step=state.step + 1) if is_main_process else None
        start_time = time.monotonic() - state.seconds
        self.objective.train()
        for batch in load_batches(self.objective.batches, training, state.step, self.device):
            losses = self.train_step(batch, state.step, self._get_completed_fraction(state))
            state.step, state.seconds = state.step + 1, time.monotonic() - start_time
            is_finished = self._get_completed_fraction(state) >= 1
            scalars = {
                f"loss/{name}": float(loss) for name, loss in losses.items() if state.step % LOG_INTERVAL_STEPS == 0
            }
            if is_finished or state.step % training.validate_every == 0:
                scalars |= {f"validation/{name}": value for name, value in self._run_validation(run, state).items()}
            for name, value in scalars.items():
                if writer:
                    writer.add_scalar(name, value, state.step)
            if is_main_process and (is_finished or state.step % training.checkpoint_every == 0):
                run.save_checkpoint(self.objective, self.optimisers, state)
            if is_main_process and progress:
                progress(self._get_completed_fraction(state) * training.steps, training.steps)
            if is_finished:
                break
        if writer:
            writer.close()
        return state

    def _get_completed_fraction(self, state: TrainingState) -> float:
        time_fraction = state.seconds / 60 / self.training.minutes if self.training.minutes else 0
        return min(max(state.step / self.training.steps, time_fraction), 1)

    def _run_validation(self, run: Run, state: TrainingState) -> dict[str, float]:
        if self.distributed.size > 1:
            for buffer in self.objective.buffers():
                torch.distributed.broadcast(buffer, 0)
        self.objective.eval()
        metrics = self._validate_network(run, state, is_teacher=False)
        if self.objective.has_teacher:
            teacher_metrics = self._validate_network(run, state, is_teacher=True)
            metrics = metrics | {f"teacher/{name}": value for name, value in teacher_metrics.items()}
        self.objective.train()
        return metrics

    @torch.no_grad()
    def _validate_network(self, run: Run, state: TrainingState, is_teacher: bool) -> dict[str, float]:
        """Validate the student or the teacher, and keep its weights if they are its best so far."""
        if is_teacher:
            self.objective.swap_teacher()
        metrics = self.objective.validate()
        if is_teacher:
            self.objective.swap_teacher()
        if self.distributed.rank == 0:
            log_metrics(f"Step {state.step}{', teacher' * is_teacher}", metrics)
            best_score = (state.teacher_figures if is_teacher else state.kept_figures).get("score", -np.inf)
            if metrics.get("score", np.inf) >= best_score or self.training.keep == "last":
                run.save_kept_weights(self.objective, is_teacher)
                if is_teacher:
                    state.teacher_step, state.teacher_figures = state.step, metrics
                else:
                    state.kept_step, state.kept_figures = state.step, metrics
        return metrics


def log_metrics(title: str, metrics: dict[str, float]) -> None:
    if metrics:
        logger.info("%s: %s", title, ", ".join(f"{name} {value:.3f}" for name, value in metrics.items()))
