"""The entries of datasets.yaml."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from coreshift.config.images import BitDepth, LookingFor
from coreshift.config.pipeline import Corruption
from coreshift.config.schema import Settings, Side, Texts, choices, read_yaml, validate
from coreshift.errors import CoreshiftError

FILE = Path("datasets.yaml")
FAR_OOD = "far_ood"

Root = Annotated[str, AfterValidator(lambda text: text.replace("\\", "/"))]


class Folders(Settings):
    """Glob patterns below `root`. With none, every image under `root` is normal."""

    reader: Literal["folders"] = "folders"
    root: Root
    train: Texts = ()
    normal: Texts = ()
    novel: Texts = ()


class Table(Settings):
    reader: Literal["table"] = "table"
    root: Root
    table: Texts
    columns: Texts = ()
    images: str = "."
    image: str
    label: str
    normal: Texts
    novel: Texts = ()
    ignore: Texts = ()
    where: dict[str, Texts] = Field(default_factory=dict)
    train: dict[str, Texts] = Field(default_factory=dict)
    patient: str | None = None


class Scenes(Settings):
    reader: Literal["cityscapes", "gta5"]
    root: Root
    strict: bool = False


class Classes(Settings):
    """A data set packed in its makers' own files. With no `normal`, every class is normal."""

    reader: Literal["idx", "cifar10", "cifar100", "svhn"]
    root: Root
    normal: Texts = ()
    novel: Texts = ()
    download: bool = False


class Mnist(Settings):
    reader: Literal["mnist"]
    normal: Texts = ()
    novel: Texts = ()


class Noise(Settings):
    reader: Literal["noise"]
    count: PositiveInt


READERS = {
    "folders": "<folders>",
    "table": "<table>",
    "mnist": "<mnist>",
    "noise": "<noise>",
    **dict.fromkeys(("cityscapes", "gta5"), "<scenes>"),
    **dict.fromkeys(("idx", "cifar10", "cifar100", "svhn"), "<classes>"),
}


def _name_reader(data: object) -> object:
    if isinstance(data, str):
        data = {"root": data}
    if not isinstance(data, dict):
        raise ValueError("should be a folder, or `key: value` entries such as {root: data/raw/mine}.")
    reader = data.get("reader", "table" if data.keys() & {"table", "image", "label"} else "folders")
    if not isinstance(reader, str) or reader not in READERS:
        raise ValueError(f"unknown reader `{reader}`. {choices(reader, READERS)}")
    return {**data, "reader": reader}


Source = Folders | Table | Scenes | Classes | Mnist | Noise
TypedSource = Annotated[
    Annotated[
        Annotated[Folders, Tag("<folders>")]
        | Annotated[Table, Tag("<table>")]
        | Annotated[Scenes, Tag("<scenes>")]
        | Annotated[Classes, Tag("<classes>")]
        | Annotated[Mnist, Tag("<mnist>")]
        | Annotated[Noise, Tag("<noise>")],
        Discriminator(lambda data: READERS[data["reader"]]),
    ],
    BeforeValidator(_name_reader),
]


class Pair(Settings):
    main: TypedSource
    novel: TypedSource | None = None
    shifted: TypedSource | None = None
    shift: Literal["diagvib", "background", "paste", Corruption] | None = None
    severity: Annotated[int, Field(ge=1, le=5)] = 3
    backgrounds: Root | None = None
    looking_for: LookingFor = "anything"
    size: Side | None = None
    crop: PositiveInt | None = None
    bit_depth: BitDepth | None = None
    train_share: Annotated[float, Field(gt=0, le=1)] = 0.7
    exact_split: bool = False
    calibrate: bool = True
    group_copies: bool = True
    swap: bool = False
    mix_shifted: Annotated[float, Field(ge=0, le=0.5)] = 0
    skip_unusable: bool = False
    family: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shifted and self.shift:
            raise ValueError("a pair has a second site or a synthetic shift. Remove `shifted` or `shift`.")
        if (self.swap or self.mix_shifted) and not (self.shifted or self.shift):
            raise ValueError("`swap` and `mix_shifted` need a second style. Add `shifted` or `shift`.")
        if (self.shift == "paste") != (self.backgrounds is not None):
            raise ValueError("`shift: paste` goes with `backgrounds`, a folder of photographs. Give both.")
        return self


def load_pair(name: str, file: Path = FILE) -> Pair:
    entries = read_yaml(file)
    names = [key for key in entries if key != FAR_OOD]
    if name not in names:
        raise CoreshiftError(f"params.yaml: pairs: {file} has no pair `{name}`. {choices(name, names)}")
    return parse_pair(name, entries[name], file)


def parse_pair(name: str, entry: object, file: Path = FILE) -> Pair:
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise CoreshiftError(f"{file}: {name}: start a pair's name with a letter, then use letters, digits, _ or -.")
    return validate(Pair, entry, file, name)


def load_far_ood(names: tuple[str, ...], file: Path = FILE) -> dict[str, Source]:
    sources: dict[str, Source] = validate(dict[str, TypedSource], read_yaml(file).get(FAR_OOD), file, FAR_OOD)
    for name in names:
        if name not in sources:
            raise CoreshiftError(f"params.yaml: pair.far_ood: unknown set `{name}`. {choices(name, sources)}")
        if name in ("train", "calibration", "standard", "shifted"):
            raise CoreshiftError(f"{file}: {FAR_OOD}.{name}: every pair has a set of that name. Rename it.")
    return {name: sources[name] for name in names}
