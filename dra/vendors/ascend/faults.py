"""Maps MindCluster's classes of fault codes onto our levels."""

from dataclasses import replace
from pathlib import Path

from dra.model.health import FaultTable, KnownFault, ResetAdvice
from dra.model.readings import FaultLevel
from dra.vendors.ascend import fault_meanings

LINK_DOWN = 0x81078603
_CLASSES = {
    "SeparateNPU": KnownFault(FaultLevel.FAIL, ResetAdvice.USELESS),
    "RestartNPU": KnownFault(FaultLevel.FAIL, ResetAdvice.NEEDED),
    "RestartBusiness": KnownFault(FaultLevel.FAIL),
    "PreSeparateNPU": KnownFault(FaultLevel.CORDON, ResetAdvice.USELESS),
    "FreeRestartNPU": KnownFault(FaultLevel.CORDON, ResetAdvice.NEEDED),
    "RestartRequest": KnownFault(FaultLevel.CORDON),
    "SubHealthFault": KnownFault(FaultLevel.IGNORE),
    "NotHandleFault": KnownFault(FaultLevel.IGNORE),
}


def _known_faults() -> dict[int, KnownFault]:
    known: dict[int, KnownFault] = {}
    name = ""
    for line in Path(__file__).with_name("fault_codes.txt").read_text(encoding="ascii").splitlines():
        if line.startswith("["):
            name = line.strip("[]")
        elif not line.startswith("#"):
            for code in (int(word, 16) for word in line.split()):
                by_workload = name == "RestartRequest" and fault_meanings.is_bad_request(code)
                known[code] = replace(_CLASSES[name], by_workload=True) if by_workload else _CLASSES[name]
    return known


FAULTS = FaultTable(_known_faults(), fault_meanings.meaning, LINK_DOWN)
