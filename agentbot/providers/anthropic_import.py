"""Imports Anthropic's SDK as far as its own client, and the rest when something asks for it.

`import anthropic` also loads every cloud's client and every resource: a thousand modules and 20 MB that a plain
request never touches.
"""

import contextlib
import importlib
import importlib.util
import sys
import threading
from types import ModuleType
from typing import Any

_NEEDED = {
    "_client": ("AsyncAnthropic", "AsyncStream"),
    "_base_client": ("DefaultAioHttpClient", "DefaultAsyncHttpxClient"),
    "_exceptions": ("APIError", "APIStatusError", "APIConnectionError", "NotFoundError"),
}
_importing = threading.RLock()  # each provider is loaded in a thread


def import_sdk() -> ModuleType:
    with _importing:
        if "anthropic" not in sys.modules:
            _import_client()
        return importlib.import_module("anthropic")


def _import_client() -> None:
    spec = importlib.util.find_spec("anthropic")
    assert spec
    sdk = sys.modules["anthropic"] = importlib.util.module_from_spec(spec)

    def import_rest(name: str) -> Any:
        if name.startswith("_"):  # a private module that is about to be imported, or a probe by `inspect`
            raise AttributeError(name)
        with _importing:
            if vars(sdk).pop("__getattr__", None) and spec.loader:
                spec.loader.exec_module(sdk)
        return getattr(sdk, name)

    with contextlib.suppress(ImportError, AttributeError):  # the modules are private; a name that moved is in the rest
        importlib.import_module("anthropic._utils._logs").setup_logging()
        for module, names in _NEEDED.items():
            for name in names:
                setattr(sdk, name, getattr(importlib.import_module(f"anthropic.{module}"), name))
    vars(sdk)["__getattr__"] = import_rest
