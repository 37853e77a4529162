"""Keeps the hooks on TensorFlow for exactly as long as a recording is active."""

from __future__ import annotations

import threading
from collections.abc import Callable

from graphlens.errors import warn
from graphlens.recording.on_import import ImportWatch
from graphlens.recording.store import TraceStore


class _Recorder:
    def __init__(self) -> None:
        self.active: tuple[TraceStore, ...] = ()
        self._lock = threading.RLock()
        self._import_watch = ImportWatch(self._attach)
        self._detach: Callable[[], None] | None = None
        # Either Keras may be imported later, or may be the one that imports TensorFlow.
        self._keras_watches = [ImportWatch(self._hook_keras, e) for e in ("keras", "tf_keras")]
        self._unhook_keras: Callable[[], None] = lambda: None
        self._fault = ""

    def start(self, recording: TraceStore) -> None:
        """Send traces to this store too. The first store installs the hooks."""
        with self._lock:
            self.active += (recording,)
            recording.fault = self._fault
            for watch in (*self._keras_watches, self._import_watch):
                watch.start()

    def stop(self, recording: TraceStore) -> None:
        """Stop sending traces to this store. The last store removes the hooks."""
        with self._lock:
            recording.end()
            self.active = tuple(each for each in self.active if each is not recording)
            if not self.active:
                self._release()

    def _attach(self) -> None:
        with self._lock:
            if self._detach or self._fault or not self.active:
                return
            try:
                from graphlens.recording import trace_hook

                self._detach = trace_hook.install(lambda: self.active, self._give_up)
            except Exception as error:
                self._give_up(error)
            self._hook_keras()

    def _hook_keras(self) -> None:
        with self._lock:
            if self._detach:
                from graphlens.recording.events import install_hooks

                self._unhook_keras()
                self._unhook_keras = install_hooks.start_keras()

    def _release(self) -> None:
        for watch in (*self._keras_watches, self._import_watch):
            watch.stop()
        self._unhook_keras()
        if self._detach:
            self._detach()
            self._detach = None

    def _give_up(self, error: Exception) -> None:
        with self._lock:
            if self._fault:
                return
            self._fault = (
                "Recording is off: this TensorFlow traces in a way that graphlens does not know "
                f"({type(error).__name__}: {error}). Graphs still show. To count traces, upgrade "
                "graphlens or use a TensorFlow version that its README lists."
            )
            for recording in self.active:
                recording.fault = self._fault
            self._release()
        warn(self._fault)


recorder = _Recorder()
