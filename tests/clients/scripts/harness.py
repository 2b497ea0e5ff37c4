"""What the scripts share. They run in the clients' own environment, as: python SCRIPT URL KEY FOLDER"""

import json
import sys
from pathlib import Path

URL, KEY, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
TEXT = "Hello world. The quick brown fox jumps over the lazy dog."
FRAGMENTS = ("Hello wor", "ld. The quick brown", " fox jumps over the ", "lazy dog.")

_results = {}


def _only_loopback(event, arguments):
    """No client may fetch anything or report anywhere."""
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            record("refused", hosts=[*_results.get("refused", {}).get("hosts", []), str(host)])
            raise OSError(f"the tests reach only 127.0.0.1, not {host}")


def record(name, audio=b"", **facts):
    (FOLDER / name).write_bytes(audio)
    _results[name] = facts
    (FOLDER / "results.json").write_text(json.dumps(_results))


sys.addaudithook(_only_loopback)
