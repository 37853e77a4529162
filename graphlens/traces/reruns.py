"""When a notebook cell runs again, its call sites give way to the new ones."""

from __future__ import annotations

from collections.abc import Iterator

from graphlens.source import cells
from graphlens.traces.records import CallSite
from graphlens.traces.tally import Tally

_MOST_RETIRED = 200


class Reruns:
    def __init__(self, shared: Reruns | None = None) -> None:
        """With `shared`, it learns the earlier counts from another recording."""
        self.retired: dict[CallSite, Tally] = {}
        self.counts: dict[tuple[str | None, str], int] = shared.counts if shared else {}
        # Those that the running cell retired, and that no new site has replaced yet.
        self._unreplaced: list[CallSite] = []

    def retire(self, tallies: dict[CallSite, Tally], cell: int) -> None:
        """Takes out the sites that are in the cell, or that only it has traced."""
        self._unreplaced = [
            s for s, t in tallies.items() if t.runs == {cell} or s.source.cell == cell
        ]
        for site in self._unreplaced:
            self.retired[site] = tallies.pop(site)
            self.counts.update(dict.fromkeys(_names(site), self.retired[site].traces))
        for site in list(self.retired)[:-_MOST_RETIRED]:
            del self.retired[site]

    def restore(self, tallies: dict[CallSite, Tally]) -> None:
        for site in self._unreplaced:
            if site in self.retired and site not in tallies:
                tallies[site] = self.retired.pop(site)
                tallies[site].runs = {cells.running()}

    def replaced_by(self, site: CallSite) -> int | None:
        """The traces of the site that this new one stands for, if any."""
        names = set(_names(site))
        self._unreplaced = [each for each in self._unreplaced if names.isdisjoint(_names(each))]
        return next((self.counts[name] for name in _names(site) if name in self.counts), None)


def _names(site: CallSite) -> Iterator[tuple[str | None, str]]:
    """A fix may change the line, or put an underscore before the function's name."""
    cell, function = cells.identity(site.source.cell), site.function.strip("_")
    yield cell, f"{function} {site.source.text}"
    yield cell, function
