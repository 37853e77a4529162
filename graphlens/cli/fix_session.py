"""Joins the two halves of `graphlens fix`: recording a run, and checking its patches afterwards."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphlens.autofix.check.verdicts import Candidate, Review, Status, Verdict, review
from graphlens.errors import explained
from graphlens.progress import progress
from graphlens.recording.once_imported import once_imported
from graphlens.recording.store import TraceStore
from graphlens.traces.records import CallSite, TraceRecord

if TYPE_CHECKING:
    from graphlens.autofix.check.kept_calls import CallKeeper


class FixSession(TraceStore):
    """Records a run and also keeps calls. It does not import TensorFlow before the script does."""

    _keeper: CallKeeper | None = None

    def keeping_calls(
        self, keeps_datasets: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        """Keep calls while the block runs, from the moment that TensorFlow is imported."""

        def watch() -> contextlib.AbstractContextManager[None]:
            from graphlens.autofix.check.kept_calls import CallKeeper

            self._keeper = CallKeeper()
            return self._keeper.watching(keeps_datasets)

        return once_imported(watch)

    def add(self, site: CallSite, trace: TraceRecord, *args: Any) -> None:
        """Store a trace, and link it to the call that is being kept."""
        super().add(site, trace, *args)
        if self._keeper:
            self._keeper.on_trace(site.key, trace)

    def review(self, candidates: Sequence[Candidate], takes_unsafe: bool, folder: str) -> Review:
        """Check each patch, once the recording has ended. `folder` takes temporary files."""
        if not candidates:
            return Review([], [], None)
        from graphlens.autofix.check import judging, sandbox

        sites = list(self._keeper.sites.values()) if self._keeper else []

        def checked(together: Sequence[Candidate]) -> Verdict:
            number = next(n for n, each in enumerate(candidates, 1) if each is together[0])
            doing = f"checking patch {number} of {len(candidates)}"
            try:
                with progress(doing if len(together) == 1 else "checking the patches together"):
                    return judging.check(together, sites)
            except Exception as fault:
                return Verdict(Status.UNCHECKED, f"graphlens has a fault ({explained(fault)})")

        with progress("checking the patches"), sandbox.active(folder):
            return review(candidates, checked, takes_unsafe)
