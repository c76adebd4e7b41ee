"""Reads and changes one node's NpuNode, and waits for its daemon to answer."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence

from dra.kube.client import ApiError, Client
from dra.kube.objects import npunode
from dra.kube.objects.npunode import NpuNode
from dra.model.maintenance import Action, NpuNodeSpec
from dra.util.errors import InputError, UserError
from dra.util.wording import some

POLL_SECONDS = 0.5
STARTING_SECONDS = 30.0  # after an outage; a server that has just started has not yet loaded its roles
_MOST_CONFLICTS = 10
_REPEAT_SECONDS = 30.0  # a long wait says again what it waits for
_ROLE = "ask an administrator to bind you to the chart's ClusterRole npu-observe-maintainer"


class WaitExpiredError(UserError):
    """The time ran out. The message names what was waited for."""


def lacks_right(error: ApiError) -> bool:
    """Admission answers 403 too, but only authorization names the user."""
    return error.status == 403 and re.search(r'User ".*" cannot ', str(error)) is not None


class MaintenanceTarget:
    """One node, for the length of one command. `say` takes each line of progress."""

    def __init__(
        self, client: Client, name: str, say: Callable[[str], None], *, dry_run: bool, timeout: float
    ) -> None:
        """A timeout of 0 is none."""
        self.client = client
        self.name = name
        self.say = say
        self.dry_run = dry_run
        self.query = {"dryRun": "All"} if dry_run else {}  # the server still checks rights and budgets
        self._timeout = timeout
        self._began = time.monotonic()
        self._outage_at = -math.inf
        self._waits: dict[str, float] = {}  # when each was last said

    def did(self, text: str) -> None:
        self.say(text + (" (dry run)" if self.dry_run else ""))

    def is_transient(self, error: ApiError) -> bool:
        """Tell whether a wait may end the error, and remember an outage."""
        if error.status is None or error.status == 429 or error.status >= 500:
            self._outage_at = time.monotonic()
            return True
        return error.status in (401, 403) and time.monotonic() - self._outage_at < STARTING_SECONDS

    async def action(self, reason: str) -> Action:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        try:
            answer = await self.client.request(
                "POST", f"/apis/{review['apiVersion']}/selfsubjectreviews", review
            )
        except ApiError as error:
            if error.status not in (403, 404):  # Kubernetes has had it since 1.28
                raise
            self.say("the API server does not tell who you are, so no name is recorded")
            answer = {}
        return Action(answer.get("status", {}).get("userInfo", {}).get("username", ""), reason, time.time())

    async def read(self) -> NpuNode:
        try:
            return npunode.parse(await self.client.get(npunode.path(self.name)))
        except ApiError as error:
            if error.status == 404:
                raise UserError(await self._why_missing()) from error
            raise explained(error) from error

    async def _why_missing(self) -> str:
        try:
            await self.client.get(npunode.PATH, {"limit": "1"})
        except ApiError as error:
            if error.status == 404:
                return "this cluster has no NpuNode definition; install or upgrade the npu-observe chart"
        return (
            f"there is no NpuNode {self.name}; `kubectl get npunodes` lists the nodes "
            "on which npu-observe hands out chips"
        )

    async def change(self, edit: Callable[[NpuNode], NpuNodeSpec]) -> tuple[NpuNode, NpuNode]:
        """Return the object before and after. If another writer came between, `edit` is called again."""
        for _ in range(_MOST_CONFLICTS):
            before = await self.read()
            patch = npunode.spec_patch(before, edit(before))
            try:
                after = await self.client.request("PATCH", npunode.path(self.name), patch, query=self.query)
            except ApiError as error:
                if error.status != 409:
                    raise explained(error) from error
            else:
                return before, npunode.parse(after)
        raise UserError(f"the NpuNode {self.name} keeps changing; try again")

    async def follow(self) -> AsyncIterator[NpuNode]:
        """Yield the object again and again, also across an outage. The caller calls `wait_for` each time."""
        while True:
            try:
                yield await self.read()
            except ApiError as error:
                if not self.is_transient(error):
                    raise
                self.wait_for([f"the API server: {error}"])
            await asyncio.sleep(POLL_SECONDS)

    def wait_for(self, causes: Sequence[str], *, quietly_for: float = 0) -> None:
        """Say what is new among the things waited for, and raise once the time has run out."""
        now = time.monotonic()
        if self._timeout and now - self._began > self._timeout:
            raise WaitExpiredError(
                f"gave up after {self._timeout:g} s of waiting for {'; and '.join(causes)}"
            )
        first = now - _REPEAT_SECONDS + quietly_for
        self._waits = {cause: self._waits.get(cause, first) for cause in causes}
        for cause, said_at in self._waits.items():
            if said_at <= now - _REPEAT_SECONDS:
                self._waits[cause] = now
                self.say(f"waiting for {cause}")

    def wait_for_daemon(self) -> None:
        self.wait_for([f"the daemon on {self.name} to answer; is its pod running?"], quietly_for=5)


def explained(error: ApiError) -> ApiError:
    return ApiError(f"{error}; {_ROLE}", 403) if lacks_right(error) else error


def chosen_devices(found: NpuNode, given: Sequence[str]) -> list[str]:
    """Return the chips' own names. A number, such as 3, stands for the chip whose name ends in it."""
    known = list(dict.fromkeys((*(each.name for each in found.status.devices), *found.spec.cordons)))
    chosen = []
    for text in (each.strip().lower() for each in given):
        name = next((each for each in known if "-" in each and text in (each, each.rpartition("-")[2])), None)
        if name is None:
            listed = some([each.name for each in found.status.devices], 16)
            raise InputError(f"{found.name} has no chip {text!r}; its daemon lists {listed or 'none'}")
        chosen.append(name)
    return list(dict.fromkeys(chosen))
