"""The base class and validators of the settings in recipes and model files."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from auricle.core.errors import UsageError

Ratio = Annotated[float, Field(ge=0, le=1)]
Number = TypeVar("Number", int, float)


def validate_bounds(bounds: tuple[Number, Number]) -> tuple[Number, Number]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"the lower bound ({bounds[0]}) must not exceed the upper bound ({bounds[1]})")
    return bounds


def get_validation_message(error_details: Mapping[str, Any]) -> str:
    """Return the message of one entry of `ValidationError.errors()`."""
    return str(error_details["msg"]).removeprefix("Value error, ")


class Settings(BaseModel):
    """Immutable values, validated on construction. Unknown keys are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def from_user_values(cls, **values: object) -> Self:
        """Validate a user's values, and raise a one-line `UsageError` for the first invalid one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            details = error.errors()[0]
            raise UsageError(
                ": ".join([*map(str, details["loc"][:1]), get_validation_message(details)]) + "."
            ) from error
