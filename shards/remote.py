"""Object stores and web servers, as a file system that waits out outages and never takes one for a missing file."""

import base64
import contextlib
import contextvars
import functools
import io
import json
import os
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec
import tenacity

from t2igan.shards.errors import DataError

# Both are variables of the environment, so that they reach workers and scoring replicas.
PATIENCE, LOGINS = "T2IGAN_STORAGE_PATIENCE", "T2IGAN_LOGINS"
INTERACTIVE_SECONDS, TRAINING_SECONDS = 15, 600
PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}
WEB = "http", "https"

_impatient = contextvars.ContextVar("impatient", default=False)


class StorageError(DataError, OSError):
    """The store stayed away, or refuses us."""


def environment() -> dict[str, str]:
    """What another process needs to reach the same stores."""
    return {name: os.environ[name] for name in (PATIENCE, LOGINS) if name in os.environ}


@contextlib.contextmanager
def impatient() -> Iterator[None]:
    """One try only in this thread: for what is repeated anyway."""
    token = _impatient.set(True)
    try:
        yield
    finally:
        _impatient.reset(token)


def without_login(url: str) -> str:
    """Takes the user and password out of a URL and remembers them, so that no path that we show or store has them."""
    scheme, _, rest = url.partition("://")
    login, at, place = rest.rpartition("@")
    if not at or not (":" in login.partition("/")[0] or (scheme in WEB and "/" not in login)):
        return url
    if scheme in WEB and "/" in login and login.partition("/")[0].rpartition(":")[2].isdigit():
        return url  # That colon is a port's, and the @ belongs to the path.
    if scheme not in WEB:
        raise DataError(f"A {scheme}:// address cannot hold a key. Give it in the provider's environment variables.")
    logins = json.loads(os.environ.get(LOGINS, "{}")) | {f"{scheme}://{place.partition('/')[0]}": unquote(login)}
    os.environ[LOGINS] = json.dumps(logins)
    return f"{scheme}://{place}"


class Store:
    """Stands in for an fsspec file system. Those answer `exists` with False, whatever went wrong."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._scheme, self._site = parts.scheme, f"{parts.scheme}://{parts.netloc}"
        try:
            fsspec.get_filesystem_class(self._scheme)
        except ImportError as error:
            package = PACKAGES.get(self._scheme)
            mend = f"Run `pip install {package}`, on every node." if package else str(error)
            raise DataError(f"{self._scheme}:// addresses need another package. {mend}") from None
        except ValueError:
            raise DataError(f"{url} is not a folder, nor an s3://, gs://, az:// or http(s):// address.") from None

    @functools.cached_property
    def _inner(self) -> Any:
        options: dict[str, Any] = {}
        if login := json.loads(os.environ.get(LOGINS, "{}")).get(self._site):
            secret = base64.b64encode((login if ":" in login else f"{login}:").encode()).decode()
            options["headers"] = {"Authorization": f"Basic {secret}"}
        # Other processes add files all the time, so a remembered listing would be stale.
        return fsspec.filesystem(self._scheme, use_listings_cache=False, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(member := self.retried(lambda: getattr(self._inner, name))):
            return member
        return lambda *arguments, **options: self.retried(lambda: member(*arguments, **options))

    def retried[T](self, call: Callable[[], T]) -> T:
        seconds = 0 if _impatient.get() else float(os.environ.get(PATIENCE, INTERACTIVE_SECONDS))
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_delay(seconds),
            wait=tenacity.wait_random_exponential(multiplier=0.1, max=5),
            reraise=True,
        )
        try:
            return retrying(call)
        except (DataError, FileNotFoundError, FileExistsError):
            raise
        except Exception as error:  # Each client has exceptions of its own.
            raise StorageError(self._explain(error)) from error

    def exists(self, path: str) -> bool:
        return self._type(path) is not None

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def open(self, path: str, mode: str = "rb", **text_options: Any) -> Any:
        """Whole files in one request, since a stream that breaks off cannot be tried again."""
        file = io.BytesIO(self.cat_file(path)) if "r" in mode else _Upload(functools.partial(self.pipe_file, path))
        return file if "b" in mode else io.TextIOWrapper(file, encoding=text_options.get("encoding") or "utf-8")

    def create(self, path: str, content: bytes) -> None:
        """A conditional write: an object that is there already stays as it is."""

        def attempt() -> None:
            try:
                self._inner.pipe_file(path, content, mode="create")
            except Exception:
                if not self._inner.exists(path):  # Stores word that refusal in many ways.
                    raise

        self.retried(attempt)

    def rm(self, path: str, recursive: bool = False) -> None:
        """By name, where fsspec would take `lr[1]` for a pattern."""
        for name in self.find(path) if recursive else [path]:
            with contextlib.suppress(FileNotFoundError):
                self.rm_file(name)

    def _type(self, path: str) -> str | None:
        try:
            return self.info(path)["type"]
        except FileNotFoundError:
            return None

    def _explain(self, error: Exception) -> str:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        if not _is_refusal(error):
            return f"Cannot use {self._site}: {reason}"
        if self._scheme in WEB:
            return f"{self._site} wants a login ({reason}). Give it in the address, as in https://user:password@host/."
        example = ", such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" if self._scheme == "s3" else ""
        return f"No access to {self._site}: {reason}\nGive the provider's credentials{example}, on every node."


class _Upload(io.BytesIO):
    def __init__(self, store: Callable[[bytes], None]) -> None:
        super().__init__()
        self._store = store

    def close(self) -> None:
        if not self.closed:
            content = self.getvalue()
            super().close()
            self._store(content)


def _is_refusal(error: BaseException) -> bool:
    status = getattr(error, "status", None) or getattr(error, "status_code", None) or getattr(error, "code", None)
    name = type(error).__name__
    return isinstance(error, PermissionError) or status in (401, 403) or name.endswith("CredentialsError")


def _may_pass(error: BaseException) -> bool:
    answers = FileNotFoundError, FileExistsError, DataError, NotImplementedError, ValueError
    malformed = type(error).__name__ == "ParamValidationError"
    return isinstance(error, Exception) and not (isinstance(error, answers) or malformed or _is_refusal(error))
