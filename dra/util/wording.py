"""Writes counts and lists of names for messages."""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some(names: list[str] | tuple[str, ...], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def duration(seconds: int) -> str:
    """Write a whole number of seconds in the largest unit that divides it."""
    size, unit = next(
        each for each in ((3600, "hour"), (60, "minute"), (1, "second")) if seconds % each[0] == 0
    )
    return counted(seconds // size, unit)
