"""Durations and sizes, as people type and read them."""

import math
import re

from runner.config.invalid import InvalidValue

KIB = 2**10
MIB = 2**20
GIB = 2**30

_NUMBER = r"(\d+(?:\.\d+)?)"
_DURATION_PART = _NUMBER + r"\s*(ms|s|m|h|d)\s*"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_S = 3650 * 86400


def parse_duration(value: object) -> float:
    """Seconds in ``90``, ``45s``, ``10m`` or ``1h30m``."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(f"(?:{_DURATION_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))
    else:
        raise InvalidValue(f"{value!r} is not a duration", "write it like 90, 45s, 10m or 1h30m")
    if seconds > _LONGEST_S:
        raise InvalidValue(f"{value!r} is longer than ten years", "write it like 90, 45s, 10m or 1h30m")
    return seconds


def parse_size(value: object) -> int:
    """Bytes in ``512m``, ``2g`` or ``2GiB``. Units are powers of 1,024, as in Docker."""
    match = re.fullmatch(_NUMBER + r"\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not match or len(match[1]) > 18:
        raise InvalidValue(f"{value!r} is not a size", "write it like 512m or 4g")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    parts = [(days, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    first = next(index for index, (amount, _) in enumerate(parts) if amount)
    return "".join(f"{amount}{unit}" for amount, unit in parts[first : first + 2] if amount)


def format_size(size: int) -> str:
    power = min(int(math.log2(size)) // 10, 4) if size else 0
    return f"{round(size / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
