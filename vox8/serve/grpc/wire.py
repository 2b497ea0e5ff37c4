"""The messages and methods of `backend.proto`.

They are built from its compiled descriptor, because generated modules refuse a runtime older than their generator.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf import descriptor_pb2, message_factory

DESCRIPTOR_FILE = Path(__file__).with_name("backend.desc")
SERVICE = "backend.Backend"

_FILE = descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTOR_FILE.read_bytes()).file[0]
_CLASSES = message_factory.GetMessages([_FILE])

HealthMessage: Any = _CLASSES["backend.HealthMessage"]
ModelOptions: Any = _CLASSES["backend.ModelOptions"]
Reply: Any = _CLASSES["backend.Reply"]
Result: Any = _CLASSES["backend.Result"]
StatusResponse: Any = _CLASSES["backend.StatusResponse"]
TTSRequest: Any = _CLASSES["backend.TTSRequest"]


class Method(NamedTuple):
    name: str
    request: Any
    response: Any
    streams: bool


def methods() -> Iterator[Method]:
    for method in _FILE.service[0].method:
        request, response = (_CLASSES[name.lstrip(".")] for name in (method.input_type, method.output_type))
        yield Method(method.name, request, response, method.server_streaming)


def handlers(behaviour: Callable[[str], Callable[..., Any]]) -> grpc.GenericRpcHandler:
    """The server's side. `behaviour` gives the function for a method's name."""
    table = {}
    for method in methods():
        kind = grpc.unary_stream_rpc_method_handler if method.streams else grpc.unary_unary_rpc_method_handler
        table[method.name] = kind(behaviour(method.name), method.request.FromString, method.response.SerializeToString)
    return grpc.method_handlers_generic_handler(SERVICE, table)
