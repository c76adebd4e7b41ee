"""Judges one report of a chip's state and fault codes."""

from collections.abc import Iterable, Sequence

from dra.model.health import FaultTable, ResetAdvice
from dra.model.readings import FaultLevel, Health, Reading
from dra.policy.config import HealthRules
from dra.util.wording import some

_STATE_LEVELS = {
    Health.OK: FaultLevel.IGNORE,
    Health.WARNING: FaultLevel.IGNORE,
    Health.ALARM: FaultLevel.FAIL,
    Health.CRITICAL: FaultLevel.FAIL,
}
_WORST_FIRST = (FaultLevel.FAIL, FaultLevel.CORDON, None, FaultLevel.IGNORE)
BAD_LEVELS = (FaultLevel.FAIL, FaultLevel.CORDON)
_MOST_CODES_NAMED = 5
# A fault that may end by itself gets a minute to do so, as it does from Huawei's Container Manager.
_RESET_DELAYS = {ResetAdvice.NEEDED: 0.0, ResetAdvice.MAY_HELP: 60.0}


def _state_level(reading: Reading) -> FaultLevel | None:
    return FaultLevel.CORDON if reading.not_ready else _STATE_LEVELS.get(reading.health)


def _code_level(code: int, reading: Reading, rules: HealthRules, table: FaultTable) -> FaultLevel | None:
    known = table.known.get(code)
    return rules.fault_levels.get(code) or (known.level if known else _state_level(reading))


def level_of(reading: Reading, rules: HealthRules, table: FaultTable) -> FaultLevel | None:
    """Return None for unknown health. A code that is not listed follows the chip's own state."""
    levels = {_code_level(code, reading, rules, table) for code in reading.fault_codes or ()}
    by_state = _state_level(reading)
    if not levels or by_state is None:  # a harmless code explains a bad state, but not an unknown one
        levels.add(by_state)
    return next(level for level in _WORST_FIRST if level in levels)


def harmful_codes(reading: Reading, rules: HealthRules, table: FaultTable) -> list[int]:
    codes = dict.fromkeys(reading.fault_codes or ())
    return [code for code in codes if _code_level(code, reading, rules, table) in BAD_LEVELS]


def reset_advice(reading: Reading, rules: HealthRules, table: FaultTable) -> ResetAdvice | None:
    """Say whether the chip needs a reset, and whether one can cure it. None means that it has no fault."""
    codes = harmful_codes(reading, rules, table)
    if not codes and level_of(reading, rules, table) is not FaultLevel.FAIL:
        return None
    return advice_for(codes, table)


def advice_for(codes: Iterable[int], table: FaultTable) -> ResetAdvice:
    advice = {table.known[code].reset for code in codes if code in table.known}
    return next((each for each in ResetAdvice if each in advice), ResetAdvice.MAY_HELP)


def reset_delay(reading: Reading, rules: HealthRules, table: FaultTable) -> float | None:
    """Say how long the reading's `cordon` codes must last before a reset. None means that none asks for one.

    A person who sets a code to `cordon` wants the chip withheld, and no more.
    """
    known = (table.known.get(code) for code in reading.fault_codes or () if code not in rules.fault_levels)
    advice = {each.reset for each in known if each and each.level is FaultLevel.CORDON}
    return min((seconds for each, seconds in _RESET_DELAYS.items() if each in advice), default=None)


def named_codes(codes: Iterable[int], table: FaultTable) -> str:
    """Write the codes in hexadecimal, each with its meaning where that is known."""
    meanings = {code: table.meaning(code) for code in codes}
    names = [f"{code:08X} ({text})" if text else f"{code:08X}" for code, text in meanings.items()]
    return some(names, _MOST_CODES_NAMED)


def reported_state(reading: Reading, codes: Sequence[int], table: FaultTable) -> str:
    """A code can withhold a chip that calls its own health ok, so that word is left out."""
    if codes and reading.health is Health.OK and not reading.not_ready:
        return f"the chip has fault codes {named_codes(codes, table)}"
    text = (
        f"the chip is {reading.not_ready}" if reading.not_ready else f"the chip's health is {reading.health}"
    )
    return f"{text}, with fault codes {named_codes(codes, table)}" if codes else text


def fault_reason(reading: Reading, rules: HealthRules, table: FaultTable) -> str:
    """Say what is wrong with a chip whose reading is bad. The codes that matter come first."""
    codes = [*harmful_codes(reading, rules, table), *(reading.fault_codes or ())]
    text = reported_state(reading, codes, table)
    endings = {ResetAdvice.USELESS: "; a reset will not help", ResetAdvice.NEEDED: "; it needs a reset"}
    return text + endings.get(reset_advice(reading, rules, table) or ResetAdvice.MAY_HELP, "")
