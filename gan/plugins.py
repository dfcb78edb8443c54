"""Named entries that other people's code can add to, and the loading of that code."""

import base64
import contextlib
import difflib
import functools
import importlib.metadata
import importlib.util
import json
import linecache
import os
import sys
import traceback
import types
import zlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

import pydantic

from t2igan.gan.errors import ModelError, UnknownName

ENTRY_POINTS = "t2igan.plugins"
VARIABLE = "T2IGAN_PLUGIN_SOURCES"
MAX_PACKED_BYTES = 48_000  # Ray puts a worker's whole environment into one argument, which Linux holds to 128 KB.
STORED = {"stored": True}  # Pydantic's context for a run's own config, which must be readable without its plug-ins.

_sources: dict[str, str] = {}
_loading: ContextVar[str | None] = ContextVar("loading", default=None)


class Registry[T]:
    """Entries by name. Installed plug-ins are imported only when a name is missing, or all names are asked for."""

    def __init__(self, noun: str, built_in: dict[str, T]) -> None:
        self.noun, self.built_in = noun, built_in
        self._entries = dict(built_in)
        self._plugins: dict[str, str | None] = {}

    def add(self, name: str, entry: T) -> None:
        if name in self.built_in:
            raise ModelError(f"The {self.noun} {name!r} is built in. Choose another name.")
        if (other := self._plugins.get(name)) and _loading.get() not in (other, None):
            raise ModelError(f"The {self.noun} {name!r} is already in the plug-in {other}. Choose another name.")
        self._entries[name], self._plugins[name] = entry, _loading.get() or other

    def __contains__(self, name: object) -> bool:
        return self.get(str(name)) is not None

    def __iter__(self) -> Iterator[str]:
        _load_inherited()
        _load_installed()
        return iter(list(self._entries))

    def __getitem__(self, name: str) -> T:
        if name in self:
            return self._entries[name]
        close = difflib.get_close_matches(name.lower(), list(self), n=1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(self)}, or give its --plugin FILE.py."
        raise UnknownName(f"There is no {self.noun} {name!r}. {hint}")

    def get(self, name: str) -> T | None:
        for load_more in _load_inherited, _load_installed:
            if name not in self._entries:
                load_more()
        return self._entries.get(name)

    def plugin_of(self, name: str) -> str | None:
        """The file or package that added the entry."""
        return self._plugins.get(name)

    def known(self, name: str, info: pydantic.ValidationInfo) -> str:
        """A validator: `Annotated[str, AfterValidator(registry.known)]`."""
        if info.context != STORED:
            self[name]
        return name


def load(files: str | Path | Iterable[str | Path]) -> None:
    """Runs each file, unless this process has already run the same text under that name."""
    for file in map(Path, [files] if isinstance(files, str | Path) else files):
        try:
            source = importlib.util.decode_source(file.expanduser().read_bytes())
        except OSError as error:
            raise ModelError(f"Cannot read the plug-in {file}: {error.strerror}.") from None
        except (SyntaxError, UnicodeDecodeError):
            raise ModelError(f"The plug-in {file} is not Python in UTF-8.") from None
        if len(_packed(_sources | {file.name: source})) > MAX_PACKED_BYTES:
            raise ModelError(f"The plug-in {file} is too large to send to workers. Install it there as a package.")
        _run(file.name, source)


def load_sources(files: dict[str, str]) -> None:
    """As `load`, from each file's name and text."""
    for name, source in files.items():
        _run(name, source)


def inherited() -> dict[str, str]:
    """The files that the process which started this one had loaded."""
    packed = os.environ.get(VARIABLE)
    return json.loads(zlib.decompress(base64.b64decode(packed))) if packed else {}


def sources() -> dict[str, str]:
    """The text of each loaded file, by its name."""
    _load_inherited()
    return dict(_sources)


def environment() -> dict[str, str]:
    """With these variables, a process on any node has the files that this one has loaded."""
    return {VARIABLE: _packed(loaded)} if (loaded := sources()) else {}


def _packed(files: dict[str, str]) -> str:
    return base64.b64encode(zlib.compress(json.dumps(files).encode())).decode()


def _load_inherited() -> None:
    if not _loading.get():
        load_sources({name: source for name, source in inherited().items() if name not in _sources})


@functools.cache
def _load_installed() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS):
        with _as_plugin(entry.dist.name if entry.dist else entry.name):
            entry.load()


def _run(name: str, source: str) -> None:
    if _sources.get(name) == source:
        return
    module = types.ModuleType(f"t2igan_plugin_{Path(name).stem.replace('.', '_')}")
    module.__file__ = label = f"plug-in {name}"
    sys.modules[module.__name__] = module
    linecache.cache[label] = len(source), None, source.splitlines(keepends=True), label  # For tracebacks.
    with _as_plugin(name):
        exec(compile(source, label, "exec"), module.__dict__)
    _sources[name] = source


@contextlib.contextmanager
def _as_plugin(name: str) -> Iterator[None]:
    token = _loading.set(name)
    try:
        yield
    except Exception as error:  # Other people's code can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        line = "".join([f" at line {frame.lineno}" for frame in frames if frame.filename == f"plug-in {name}"][-1:])
        cause = error if isinstance(error, ModelError) else f"{type(error).__name__}: {error}"
        raise ModelError(f"The plug-in {name} failed{line}: {cause}") from error
    finally:
        _loading.reset(token)
