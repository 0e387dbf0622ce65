"""Fine-tuning trained detectors together, on the mean of their scores."""

from pathlib import Path

from pydantic import Field, field_validator
from torch import nn

from auricle.core.errors import UsageError
from auricle.training.detector_recipe import load_trained_network
from auricle.training.objective import DistributedContext
from auricle.training.objectives.mean_teacher import MeanTeacher, SemiSupervisedRecipe


class EnsembleRecipe(SemiSupervisedRecipe):
    members: tuple[Path, ...] = Field(
        (), validate_default=True, description="Finished runs, whose features and networks may differ."
    )

    @field_validator("members", mode="before")
    @classmethod
    def _check_member_count(cls, members: object) -> object:
        if not isinstance(members, list | tuple) or len(members) < 2:
            raise ValueError("""name two or more finished runs, as in --set 'members=["runs/a", "runs/b"]'""")
        return members

    def build_objective(self, data_directory: Path, distributed: DistributedContext) -> MeanTeacher:
        members = [load_trained_network(directory, self.training.factories) for directory in self.members]
        first = members[0]
        for directory, member in zip(self.members, members, strict=True):
            if member.classes != first.classes:
                raise UsageError(f"{directory} has different classes from {self.members[0]}.")
            if (member.stride_samples, member.frame_samples) != (first.stride_samples, first.frame_samples):
                raise UsageError(f"{directory} has a different hop or frame length from {self.members[0]}.")
        return self.create_mean_teacher(
            nn.ModuleList(members), self.open_corpus_for(first, data_directory), distributed
        )
