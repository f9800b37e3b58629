"""The models being served, and their replacement when a folder changes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headwise import console
from headwise.data.tokens import Windows
from headwise.errors import InputError, listing
from headwise.runtime.folder import version_of
from headwise.runtime.generator import Generator
from headwise.runtime.predictor import Predictor
from headwise.runtime.probes import made_up
from headwise.runtime.running import Runner, run_all
from headwise.serving.refusal import Refusal
from headwise.serving.watch import DriftWatch

Loader = Callable[[str], Predictor | Generator]
WRITING = ("translate", "generate")
_SEARCHES_KEPT = 16


@dataclass
class Served:
    name: str
    version: str
    model: Predictor | Generator
    drift: DriftWatch
    canary: dict[str, Any] = field(default_factory=dict)
    refused_replacement: str | None = None  # the version that did not load

    partner: "Served | None" = None  # the second tower of a dual encoder
    _searches: dict[str, Generator] = field(default_factory=dict)

    @property
    def predictor(self) -> Predictor:
        assert isinstance(self.model, Predictor)  # routes pick their model by its task
        return self.model

    def writer(self, options: dict[str, Any]) -> Generator:
        """Requests that search alike get the same one, and so share batches. Those that sample
        do not, since a seed must give the same text whoever else is asking."""
        assert isinstance(self.model, Generator)
        writer = self.model.with_search(**options)
        if writer.rules.search.temperature:
            return writer
        if len(self._searches) > _SEARCHES_KEPT:
            self._searches.clear()
        return self._searches.setdefault(repr(writer.rules.search), writer)

    def towers(self, asked: str | None) -> list["Served"]:
        if self.partner is None or asked == "first":
            return [self]
        return [self.partner] if asked else [self, self.partner]

    @property
    def task(self) -> str:
        card = self.model.card
        return "embed" if card.only_embeds else card.task

    @property
    def job(self) -> tuple[str, bool, bool, bool]:
        return self.task, self.reads_pairs, self.model.reads_images, self.partner is not None

    @property
    def reads_pairs(self) -> bool:
        columns = self.model.card.columns
        return bool(columns and len(columns.text) > 1)


def _open(name: str, source: str, load: Loader) -> Served:
    version = version_of(Path(source).expanduser())
    model = load(source)
    if version != version_of(Path(source).expanduser()):  # replaced meanwhile
        return _open(name, source, load)
    return _warmed(name, (version or model.revision or "unknown")[:12], model)


def _warmed(name: str, version: str, model: Predictor | Generator) -> Served:
    runner: Runner = model.runner
    if isinstance(model, Generator):
        brief = model.with_search(max_new_tokens=1)
        runner, tokens = brief.runner, Windows.of(brief.encode(["a"]).rows())
    else:
        tokens = encoded = model.tokenizer.encode(made_up(model.tokenizer)[:1])
        model.read(run_all(runner, encoded), encoded)
    runner(tokens, alone=False)  # opens now whatever it would open under load
    served = Served(name, version, model, DriftWatch(name, model.card))
    if isinstance(model, Predictor) and model.partner:
        served.partner = _warmed(name, version, model.partner)
    return served


def _files(folder: Path) -> object:
    try:
        stats = {path: path.stat() for path in (*folder.glob("*"), *folder.glob("*/*"))}
    except OSError:  # they are changing right now
        return object()
    return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}


def _named(argument: str) -> tuple[str, str]:
    if not Path(argument).exists() and (found := re.fullmatch(r"([\w.-]+)=(.+)", argument)):
        return found[1], found[2]
    return Path(argument).expanduser().absolute().name, argument


class Models:
    """`arguments` are each a folder or a hub name, with `NAME=` before it or not."""

    def __init__(self, arguments: Sequence[str], load: Loader) -> None:
        self._sources, self._load = dict(map(_named, arguments)), load
        if len(self._sources) < len(arguments) or not arguments:
            raise InputError("Give one or more models with different names, or as NAME=MODEL.")
        self._tried: dict[str, object] = {}
        self.served = {name: _open(name, source, load) for name, source in self._sources.items()}

    def pick(
        self, name: str | None, tasks: Sequence[str], images: bool = False, tower: str | None = None
    ) -> Served:
        """Without a name, the first model of one of `tasks`. To embed, one made for it leads."""
        if name is not None and name not in self.served:
            raise Refusal(404, f"There is no such model; there is {listing(self.served)}.")
        choices = list(self.served.values()) if name is None else [self.served[name]]
        if tower not in (None, "first", "second"):
            raise Refusal(422, "tower is first or second.")
        choices = [side for served in choices for side in served.towers(tower)]
        choices.sort(key=lambda served: served.model.reads_images != images)
        if fitting := [served for served in choices if served.task in tasks]:
            return min(fitting, key=lambda served: tasks[0] == "embed" != served.task)
        wanted = "scores pairs" if tasks == ["regress"] else f"has a task of {listing(tasks)}"
        raise Refusal(424, f"This route is for a model that {wanted}, not {choices[0].task!r}.")

    def refresh(self) -> None:
        """Requests under way keep the model that they began with."""
        for name, source in self._sources.items():
            old, version = self.served[name], version_of(Path(source).expanduser())
            if version is None or version[:12] == old.version:
                old.refused_replacement = self._tried[name] = None
            elif (files := _files(Path(source).expanduser())) != self._tried.get(name):
                self._tried[name] = files  # a refused one is tried again once its files change
                self._replace(old, source, version[:12])

    def _replace(self, old: Served, source: str, version: str) -> None:
        try:
            new = _open(old.name, source, self._load)
            if new.job != old.job:
                raise InputError("It does another job, which clients do not expect.")
            before, after = ({*served.model.card.labels} for served in (old, new))
            if before and not before & after:
                raise InputError("It has none of the labels that clients expect.")
        except Exception as error:  # whatever is wrong with it, the old one goes on
            old.refused_replacement = version
            console.warn(f"{old.name} stays at {old.version}, and not {version}: {error}")
        else:
            self.served[old.name] = new
            console.say(f"{old.name} is now version {new.version}, in place of {old.version}.")
