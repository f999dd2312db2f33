"""Options that are read from the functions' signatures and docstrings, so that they cannot drift from them."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

import click

from .._core.docs import SHARED

NOT_OPTIONS = ("adata", "copy", "ax", "feature_names")
RENAMED = {"pseudotime_key": "pseudotime", "covariates": "covariate", "rng": "seed", "client": "scheduler"}
TEXTS = SHARED | {
    "client": "The address of a Dask scheduler to run on, in place of threads.",
    "mask_obs": "A boolean column of obs: the cells or samples to use.",
    "mask_var": "A boolean column of var: the features to use.",
    "n_jobs": "The number of threads, by default one for each core.",
    "progress": "Show progress bars in a terminal.",
    "rng": "The random seed.",
}


class Command(click.Command):
    """A command that has, beside its own options, one for each parameter of some `functions`, such as ``"tl.mist"``.

    The parameters that it goes `without` are the command's to supply. Options that are left out are not passed on.
    """

    def __init__(self, *args: Any, functions: Sequence[str] = (), without: Collection[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.functions, self.without = functions, without
        self.own = self.__dict__.pop("params")

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        """All options. They are made late, since loading every function would slow each command down."""
        taken = {*NOT_OPTIONS, *self.without, *(own.name for own in self.own)}
        derived: dict[str, click.Parameter] = {}
        for function in (attrgetter(name)(import_module("..", __package__)) for name in self.functions):
            texts = _texts(function) | TEXTS
            for name, parameter in inspect.signature(function).parameters.items():
                if name not in taken:
                    derived.setdefault(name, _option(parameter, texts[name]))
        return [*self.own, *derived.values()]


def call(function: Callable[..., Any], options: dict[str, Any], *args: Any, **more: Any) -> Any:
    """Call a function with those of the `options` that it takes and that were given."""
    names = list(inspect.signature(function).parameters)[len(args) :]
    return function(*args, **{name: options[name] for name in names if options.get(name) is not None} | more)


def _texts(function: Callable[..., Any]) -> dict[str, str]:
    """Return what a docstring says of each parameter."""
    section = (inspect.getdoc(function) or "").partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^(\S.*)\n((?: .*\n?)+)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def _option(parameter: inspect.Parameter, text: str) -> click.Option:
    flag, hint = RENAMED.get(parameter.name, parameter.name).replace("_", "-"), str(parameter.annotation)
    words, default = set(re.findall(r"\w+", hint)), parameter.default
    text = re.sub(r":\w+:|[`~]", "", re.split(r"(?<=\.)\s", text)[0])
    shown = "" if default in (None, parameter.empty, False) else f"  [default: {default}]"
    settings: dict[str, Any] = {"required": default is parameter.empty}
    if "bool" in words and "str" not in words:
        return click.Option([f"--{flag}/--no-{flag}", parameter.name], default=None, help=text + shown)
    if "Sequence[float]" in hint:
        text, settings["callback"] = f"{text} Give several with commas.", _numbers
    elif words & {"Sequence", "Iterable", "Excluded"}:
        text, settings["multiple"] = f"{text} May be repeated.", True
        settings["callback"] = _one_or_list if re.match(r"str\b|StrPath|Excluded", hint) else _list
    return click.Option([f"--{flag}", parameter.name], type=_type(parameter.name, hint), help=text + shown, **settings)


def _type(name: str, hint: str) -> Any:
    words = set(re.findall(r"\w+", hint))
    if name in ("rng", "n_jobs"):
        return click.IntRange(int(name == "n_jobs"))
    if words & {"StrPath", "PathLike", "Excluded"}:
        return click.Path(exists=name != "scratch", path_type=Path)
    if words & {"str", "Mask", "Client", "Sequence"}:
        return str
    if "Literal" in words:
        return click.Choice(re.findall(r"'(.*?)'", hint))
    return float if "float" in words else int if "int" in words else str


def _numbers(_context: click.Context, _parameter: click.Parameter, text: str | None) -> int | list[float] | None:
    try:
        return None if text is None else int(text) if text.isdigit() else [float(x) for x in text.split(",") if x]
    except ValueError:
        raise click.BadParameter("give how many, or boundaries such as 0.3,0.7") from None


def _list(_context: click.Context, _parameter: click.Parameter, values: tuple[Any, ...]) -> list[Any] | None:
    return list(values) or None


def _one_or_list(_context: click.Context, _parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else list(values) or None
