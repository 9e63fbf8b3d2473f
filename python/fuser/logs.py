"""The log's settings."""

import os

from fuser import _core


def set_logs(
    *channels: str, out: str | os.PathLike[str] | None = None, trace: str | os.PathLike[str] | None = None
) -> None:
    """Replaces the settings of FUSER_LOGS, FUSER_LOGS_OUT and FUSER_TRACE. With no arguments, turns logging off.

    >>> set_logs("+fusion", "fallback", out="fuser.log")
    """
    _core.configure_log(",".join(channels), os.fspath(out or ""), os.fspath(trace or ""))
