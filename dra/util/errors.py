"""Errors whose message is written for the operator. Anything else that is raised is a bug."""


class UserError(Exception):
    """An error that the command line prints as one line, with no traceback."""


class InputError(UserError):
    """A bad option, file or text. The message names the place, the cause and the fix."""


class HardwareError(UserError):
    """A vendor call failed. It may still have taken effect."""

    device: str | None = None  # the chip that was asked, if it was one chip


class NotAttemptedError(HardwareError):
    """The call failed before it reached the chip, so nothing was changed."""


class BusyError(NotAttemptedError):
    """The chip is in use, so the same call may work later."""


class UnsupportedError(NotAttemptedError):
    """This chip, driver or backend cannot do that; nothing was changed."""


class NoAnswerError(HardwareError):
    """The call hung or its worker died, so it may or may not have taken effect."""


class RefusedError(UserError):
    """A claim cannot be prepared as allocated."""
