"""Progress reports for long calls."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._arrays import raise_invalid_argument

ProgressCallback = Callable[[str, int, int], object]
Progress = bool | ProgressCallback
# A shorter call shows no progress bar.
DISPLAY_DELAY_SECONDS = 1.0


class _Bar:
    def __init__(self) -> None:
        self.start = time.monotonic()
        self.bar: Any = None
        self.stage = ""

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() - self.start < DISPLAY_DELAY_SECONDS:
            return
        if self.bar is None:
            from tqdm.auto import tqdm

            # `disable=None` keeps the bar out of logs.
            self.bar = tqdm(desc=stage, total=total, leave=False, disable=None)
        if self.stage != stage or done < self.bar.n:
            self.stage = stage
            self.bar.set_description_str(stage, refresh=False)
            self.bar.reset(total)
        self.bar.update(done - self.bar.n)


def announce_fits(count: int, seconds: float) -> None:
    """Unlike the bar, this line also appears in logs."""
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
    print(f"The audit calls fit up to {count} times: about {duration}", file=sys.stderr)


@contextmanager
def create_call(
    threads: int | None, progress: Progress
) -> Iterator[tuple[int, ProgressCallback | None]]:
    """The threads and the callback, as the library takes them."""
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise_invalid_argument(
            "threads", f"is {threads!r}; give a number from 1 to 1024"
        )
    bar = _Bar()
    try:
        yield (
            threads or 0,
            progress if callable(progress) else bar if progress else None,
        )
    finally:
        if bar.bar is not None:
            bar.bar.close()
