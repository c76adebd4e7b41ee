"""Values that break careless encoders."""

TEXTS = ("\ud83d", "a\udcffb", "\0", "\u202e\U0001f600", "%s %(x)s {0}", "x" * 100_000)
NUMBERS = (float("nan"), float("inf"), -1e300, 2**64, 10**102)
TIMES = (-62135596800.0, 0.0, 253402300799.0, 1e300, float("nan"))  # the first is year 1, the third 9999


class Bottomless:
    """Nested too deeply to print. How deep a list may be depends on the version of Python."""

    def __repr__(self):
        return repr([Bottomless()])


def errors():
    return [KeyError(Bottomless()), ValueError(10**5000), *map(ValueError, TEXTS)]
