"""The gRPC backend, as LocalAI's tools start one: python backend.py --addr HOST:PORT."""

import sys

from vox8.cli import main

if __name__ == "__main__":
    sys.exit(main(["backend", *sys.argv[1:]]))
