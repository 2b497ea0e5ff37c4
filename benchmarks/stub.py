"""A client of the backend protocol."""

from types import SimpleNamespace

import grpc

from vox8.serve.grpc.wire import SERVICE, methods


def backend_stub(channel: grpc.Channel | grpc.aio.Channel) -> SimpleNamespace:
    """For calls such as `backend_stub(channel).TTS(TTSRequest(...))`."""
    calls = {}
    for method in methods():
        kind = channel.unary_stream if method.streams else channel.unary_unary
        path = f"/{SERVICE}/{method.name}"
        calls[method.name] = kind(path, method.request.SerializeToString, method.response.FromString)
    return SimpleNamespace(**calls)
