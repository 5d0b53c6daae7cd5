"""Read YAML into typed settings, with errors that name the file, the key and the fix."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError
from ruamel.yaml import YAML, YAMLError

from coreshift.errors import CoreshiftError


def _as_texts(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, int | float) else item for item in values]


Texts = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=32, le=2048)]


def choices(wrong: object, known: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that suggests the nearest known name, or else lists them all."""
    known = list(known)
    close = difflib.get_close_matches(str(wrong), known, n=1)
    return f"Did you mean `{close[0]}`?" if close else otherwise or f"Use one of: {', '.join(known)}."


class Settings(BaseModel):
    """Frozen, typed settings that reject unknown keys. A nested section changes only the keys that it holds."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    rejects_unknown_keys: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _check_keys_and_fill_sections(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        filled = dict(data)
        for key, value in data.items():
            if field := cls.model_fields.get(key):
                if isinstance(field.default, Settings) and isinstance(value, dict):
                    filled[key] = field.default.model_dump(exclude_unset=True) | value
            elif cls.rejects_unknown_keys:
                fix = choices(key, cls.model_fields) if cls.model_fields else "Remove it."
                raise PydanticCustomError("unknown_key", "unknown key. {fix}", {"key": key, "fix": fix})
        return filled


def read_yaml(path: Path) -> dict[str, Any]:
    """Parse as DVC does (YAML 1.2), so that `1e-4` is a number and `no` is a word."""
    try:
        data = YAML(typ="safe", pure=True).load(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise CoreshiftError(f"{path} is missing. Run this in a project; `coreshift init DIR` makes one.") from None
    except UnicodeDecodeError:
        raise CoreshiftError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise CoreshiftError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: {getattr(error, 'problem', error)}. "
            "Fix the YAML there: indent with spaces, give each key once, and quote text that holds : { or *."
        ) from None
    if not isinstance(data, dict):
        raise CoreshiftError(f"{path} must hold `key: value` lines.")
    return {str(key): value for key, value in data.items()}


def validate[T](kind: type[T] | Any, data: object, file: object, *keys: str) -> T:
    """Validate `data`, which stands under `keys` in `file`."""
    try:
        return TypeAdapter(kind).validate_python(data)
    except ValidationError as error:
        raise CoreshiftError(_explain(error.errors()[0], file, keys)) from None


def section[T](kind: type[T] | Any, *keys: str, file: Path = Path("params.yaml")) -> T:
    """Read one section, so that a stage depends on no other."""
    data: Any = read_yaml(file)
    for depth, key in enumerate(keys):
        if not isinstance(data, dict) or key not in data:
            missing = ".".join(keys[: depth + 1])
            raise CoreshiftError(f"{file}: {missing}: missing. DVC needs this key; `{key}: {{}}` takes the defaults.")
        data = data[key]
    return validate(kind, data, file, *keys)


def _explain(error: ErrorDetails, file: object, keys: tuple[str, ...]) -> str:
    # A part in angle brackets is the tag of a union's member, which the user never typed.
    where = [*keys, *(str(part) for part in error["loc"] if not str(part).startswith("<"))]
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "unknown_key":
        where.append(str(error["ctx"]["key"]))
    elif error["type"] == "missing":
        problem = "missing. Add this key."
    elif error["type"] == "model_type":
        problem = f"should hold `key: value` entries, not {error['input']!r}."
    elif error["type"] != "value_error":
        problem = f"{problem.removeprefix('Input ')}, not {error['input']!r}."
    return ": ".join(filter(None, (str(file), ".".join(where), problem)))
