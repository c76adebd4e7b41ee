from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DeviceInfo(_message.Message):
    __slots__ = ("name", "uuid", "total_gibibytes", "used_gibibytes", "millicelsius", "microwatts", "utilization_percent", "status")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UUID_FIELD_NUMBER: _ClassVar[int]
    TOTAL_GIBIBYTES_FIELD_NUMBER: _ClassVar[int]
    USED_GIBIBYTES_FIELD_NUMBER: _ClassVar[int]
    MILLICELSIUS_FIELD_NUMBER: _ClassVar[int]
    MICROWATTS_FIELD_NUMBER: _ClassVar[int]
    UTILIZATION_PERCENT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    name: str
    uuid: str
    total_gibibytes: float
    used_gibibytes: float
    millicelsius: float
    microwatts: float
    utilization_percent: float
    status: int
    def __init__(self, name: _Optional[str] = ..., uuid: _Optional[str] = ..., total_gibibytes: _Optional[float] = ..., used_gibibytes: _Optional[float] = ..., millicelsius: _Optional[float] = ..., microwatts: _Optional[float] = ..., utilization_percent: _Optional[float] = ..., status: _Optional[int] = ...) -> None: ...
