"""Progress and notices. They go to standard error, and never hold an item's text."""

import sys

from tqdm import tqdm


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(description: str, total: int, unit: str = "item") -> tqdm:
    """A progress bar. Into a log file it redraws seldom, so that the log stays readable."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description, total=total, unit=unit, file=sys.stderr, mininterval=interval, maxinterval=interval, delay=1
    )
