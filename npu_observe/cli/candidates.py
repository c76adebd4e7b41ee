"""Completes a command line, in the form that kubectl expects of a plugin.

That is one candidate a line, with a tab before its description, and then a line with a directive.
"""

import argparse
import asyncio
import contextlib
import re
from collections.abc import Mapping, Sequence

from dra.util.errors import UserError
from npu_observe.cli import kubectl_flags
from npu_observe.explain.kinds import KINDS, canonical

OFFER_FILES, NO_FILES = ":0", ":4"
_SECONDS = 3.0  # a shell must not hang on a cluster that is down
_SAFE = re.compile(r"[\w.:/@+=-]+")  # shells do not quote what they insert
_JOINED = re.compile(r"^(-\w)(?=[^=])")  # a short flag and its value in one word, as in -nlab


def complete(
    parser: argparse.ArgumentParser, words: Sequence[str], commands: Mapping[str, str] | None = None
) -> list[str]:
    """The last word is the one being typed, and may be empty. Give `commands` if none is chosen yet."""
    *before, typed = words
    flags = parser._option_string_actions
    args, action = _read(parser, before)
    if typed.startswith("-") and not (action and action.option_strings):
        flag, has_value, typed_value = typed.partition("=")
        if not has_value or flag not in flags:
            shown = {name: each.help or "" for name, each in flags.items() if each.help != argparse.SUPPRESS}
            return _described(shown, typed)
        action, typed = flags[flag], typed_value
    if action is None:
        return _described(commands or {}, typed)
    metavar = str(action.metavar or "")
    if not {"FILE", "DIR", "PATH"}.isdisjoint(metavar.split("|")):
        return [OFFER_FILES]
    names = list(action.choices or (metavar.split("|") if metavar.islower() else ()))
    if not names and "context" in args:
        with contextlib.suppress(UserError, TimeoutError):
            names = asyncio.run(asyncio.wait_for(_from_cluster(action.dest, args), _SECONDS))
    return [*(each for each in names if each.startswith(typed) and _SAFE.fullmatch(each)), NO_FILES]


def _described(candidates: Mapping[str, str], typed: str) -> list[str]:
    return [*(f"{name}\t{text}" for name, text in candidates.items() if name.startswith(typed)), NO_FILES]


def _read(
    parser: argparse.ArgumentParser, words: Sequence[str]
) -> tuple[argparse.Namespace, argparse.Action | None]:
    """Returns what the words give so far, and the argument that the next word belongs to.

    argparse itself cannot read a line that is not finished.
    """
    args = argparse.Namespace(**{each.dest: each.default for each in reversed(parser._actions)})
    positionals = [each for each in parser._actions if not each.option_strings]
    waiting: argparse.Action | None = None
    for word in words:
        if waiting is None and word.startswith("-"):
            flag, has_value, word = _JOINED.sub(r"\1=", word).partition("=")
            waiting = parser._option_string_actions.get(flag)
            if waiting and waiting.nargs == 0:
                setattr(args, waiting.dest, True)
                waiting = None
            if not (waiting and has_value):
                continue
        elif waiting is None and positionals:
            waiting = positionals[0] if positionals[0].nargs == "*" else positionals.pop(0)
        if waiting:
            with contextlib.suppress(argparse.ArgumentError):
                waiting(parser, args, parser._get_value(waiting, word))
        waiting = None
    return args, waiting or next(iter(positionals), None)


async def _from_cluster(what: str, args: argparse.Namespace) -> list[str]:
    from dra.kube import kubeconfig
    from dra.kube.client import CORE_API, object_path
    from dra.kube.objects import npunode

    if what in ("context", "cluster", "user"):
        return kubeconfig.names(args.kubeconfig, what)
    if what not in ("node", "device", "devices", "namespace", "daemon_namespace", "name", "group"):
        return []
    async with await kubectl_flags.connect(args) as client:
        if what.startswith("device"):
            found = await client.get(npunode.path(args.node or ""))
            return [each.name for each in npunode.parse(found).status.devices]
        if what == "node":
            with contextlib.suppress(UserError):
                return await client.names(npunode.PATH)
            return await client.names(f"{CORE_API}/nodes")
        if what.endswith("namespace"):
            return await client.names(f"{CORE_API}/namespaces")
        kind = canonical("group" if what == "group" else vars(args).get("kind") or "pod")
        if kind not in KINDS:
            return []
        api, resource = KINDS[kind].api, f"{kind}s"
        scope = object_path(api, "namespaces", args.namespace or client.namespace)
        return await client.names(f"{scope}/{resource}")
