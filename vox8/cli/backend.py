"""Serve LocalAI's gRPC backend protocol. The host names the model, in LoadModel."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--addr", default="127.0.0.1:50051", metavar="HOST:PORT", help="where to listen (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    from vox8.serve.grpc.process import serve

    serve(args.addr)
