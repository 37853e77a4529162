"""Waits for the user to import TensorFlow, because the import fixes settings that they choose."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatch:
    """Calls back after a module's import. As a finder, it leaves the work to the real finders."""

    def __init__(self, callback: Callable[[], None], module: str = "tensorflow") -> None:
        self._callback, self._module = callback, module

    def start(self) -> None:
        """Call back now if the module is imported, or else wait for its import."""
        if sys.modules.get(self._module) is not None:
            self._callback()
        elif self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        """Stop waiting for the import."""
        if self in sys.meta_path:
            # A new list, as an import may be walking the old one.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the real finder's spec, with a loader that reports the end of the import."""
        if name != self._module or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _ReportingLoader(spec, self._imported)  # type: ignore[assignment]
                return spec
        return None

    def _imported(self) -> None:
        self.stop()
        self._callback()


class _ReportingLoader:
    def __init__(self, spec: ModuleSpec, callback: Callable[[], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._callback()


def hide_gpus() -> None:
    """Keep TensorFlow off the GPUs. It would reserve all their memory to hold a file's weights."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def import_quietly() -> None:
    """Import TensorFlow without its notes on CPUs and GPUs, which would hide our own message."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with open(os.devnull, "w") as nowhere:
        kept = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            importlib.import_module("tensorflow")
        finally:
            os.dup2(kept, 2)
            os.close(kept)
