"""A failure of something that is tried again and again."""

import contextlib
import logging
from collections.abc import Iterator

from dra.util.errors import UserError

log = logging.getLogger(__name__)


class Problem:
    def __init__(self) -> None:
        self.text = ""  # empty once an attempt has succeeded

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Keep the error instead of raising it, and log it only when it is a new one."""
        try:
            yield
        except UserError as error:
            if str(error) != self.text:
                log.warning("%s", error)
            self.text = str(error)
        else:
            self.text = ""
