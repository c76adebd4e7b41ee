"""Gets readings from the Rebellions daemon. It is imported late, because gRPC is large."""

import grpc

from dra.util.errors import HardwareError
from dra.vendors.rebellions.daemon_pb2 import DeviceInfo, Empty

_SECONDS = 3.0
_OPTIONS = (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))


def total_info(address: str) -> tuple[DeviceInfo, ...]:
    """A channel for each call: a restarted daemon is found at once, with no back-off."""
    with grpc.insecure_channel(address, _OPTIONS) as channel:
        call: grpc.UnaryStreamMultiCallable[Empty, DeviceInfo] = channel.unary_stream(
            "/rblnservices.RBLNServices/getTotalInfo", Empty.SerializeToString, DeviceInfo.FromString
        )
        try:
            return tuple(call(Empty(), timeout=_SECONDS))
        except grpc.RpcError as error:
            raise HardwareError(
                f"the Rebellions daemon at {address} gave no readings ({error.code().name}); "
                "start it, or give --rbln-daemon"
            ) from error
