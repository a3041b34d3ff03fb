"""The exceptions of ingraft. An exception from your own callback propagates unchanged."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .result import Result


class IngraftError(Exception):
    """Any of the errors below."""


class InvalidArgumentError(IngraftError, ValueError, TypeError):
    """An argument has the wrong type, shape or range, or conflicts with another."""


class FileError(IngraftError, OSError):
    """A file could not be read or written, or its weights are invalid."""


class NotApplicableError(IngraftError):
    """The method cannot work on this graph or model. An audit skips such a method."""


class DivergedError(IngraftError, ArithmeticError):
    """Training gave numbers that are not finite."""


class OverBudgetError(IngraftError):
    """An attack exceeded its budget."""


class UnresponsiveModelError(IngraftError):
    """Your model ignores injected nodes or is nondeterministic, so no attack would test it."""


class DeviceError(IngraftError):
    """The GPU is unavailable, is out of memory, or failed a numerical check."""


class InconclusiveError(IngraftError):
    """An audit lacks the evidence to pass or fail `max_asr` or `max_drop`.

    Attributes:
        result: The finished audit.
    """

    def __init__(self, result: Result) -> None:
        reason = _spell_as_keywords(result.metrics["gate_reason"])
        super().__init__(f"the gate is inconclusive: {reason}")
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)


class RecordMismatchError(IngraftError):
    """A repeated run has other results than its record.

    Attributes:
        result: The repeated run.
    """

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


def _spell_as_keywords(message: str) -> str:
    flag = re.compile(r"(?<![\w/-])--([a-z][a-z0-9-]*)")
    return flag.sub(lambda match: match[1].replace("-", "_"), message)


def _from_core(kind: str, message: str) -> IngraftError:
    """The library's message, with its flags spelled as keywords."""
    return globals()[kind](_spell_as_keywords(message))
