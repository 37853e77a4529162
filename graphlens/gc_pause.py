"""Pauses the garbage collector."""

import contextlib
import gc
from collections.abc import Iterator

_MANY_OBJECTS = 5_000
# Whether the program uses `gc.freeze` itself. It is kept, since asking walks all frozen objects.
_program_freezes = False


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pause Python's garbage collector inside the block.

    A large graph is millions of objects and no garbage. Collecting took a third of the time.
    """
    global _program_freezes
    was_on, earlier = gc.isenabled(), gc.get_count()[0]
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if gc.get_count()[0] - earlier > _MANY_OBJECTS and not _program_freezes:
                _program_freezes = bool(gc.get_freeze_count())
                if not _program_freezes:
                    # Move them to the oldest generation, or each younger one would scan them all.
                    gc.freeze()
                    gc.unfreeze()
            gc.enable()
