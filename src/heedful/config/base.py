"""The base classes and value types of every config group."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, lt=1)]
# Absolute, so that a saved config works from any directory.
AbsolutePath = Annotated[
    str, BeforeValidator(str), AfterValidator(lambda path: str(Path(path).expanduser().absolute()))
]


class BaseConfig(BaseModel):
    """A group of config keys. A null that depends on the data is resolved before training."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    def set_defaults(self, **values: Any) -> None:
        """Set each of these keys that is still null."""
        for key, value in values.items():
            if getattr(self, key) is None:
                setattr(self, key, value)


class TargetConfig(BaseConfig):
    """A group that may name a class in `_target_`. Its unknown keys are that class's arguments."""

    model_config = ConfigDict(extra="allow")

    target_path: str | None = Field(default=None, alias="_target_")
    """The import path of your own class, as `module.Class`. Other keys in this group that are not
    listed here become its arguments."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The keys that are not in the schema."""
        return dict(self.model_extra or {})

    @model_validator(mode="after")
    def check_arguments(self) -> Self:
        if self.arguments and not self.target_path:
            key = next(iter(self.arguments))
            raise PydanticCustomError("extra_forbidden", "unknown key {key}", {"key": key})
        return self


class DataConfig(TargetConfig):
    """The `data.*` keys of every task."""

    task: ClassVar[str]  # the `model.kind` that trains on it

    kind: str
    """The source of the data."""
    seed: int = 0
    """The seed of the splits and of generated data. It is separate from the run's `seed`, so that
    runs with different seeds share their data."""
