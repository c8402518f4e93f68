"""The two errors that poolwright raises, and the status that stands in for one."""

from dataclasses import dataclass


class ValidationError(ValueError):
    """A bad argument. The message names it, its value, the rule and the mend."""


class DeviceError(RuntimeError):
    """A device is absent, lacks something, or failed. The message says what to do."""


@dataclass(frozen=True)
class Status:
    """The answer of `validate`: true if `configure` would succeed, else `reason` says why not."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason
