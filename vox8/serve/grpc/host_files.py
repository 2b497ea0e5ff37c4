"""The names that LocalAI gives to its files, as regular expressions."""

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_KINDS = "(?:tts|sound_generation|transform|transform-input|transform-ref)"
_STAGED = r"/ephemeral/inputs/[^/]+/"

# `dst` on a single machine, and on a worker that exchanges files over HTTP or through S3.
LOCAL_DST = r"tts(?:_\d+)?\.wav"
WORKER_DST = r"localai-(?:output|staging)-\d+\.tmp"
# Callers' audio: `dst`, its draft, what LocalAI converts it to, and the same for its other audio routes.
GENERATED = rf"/(?:{_KINDS}(?:_\d+)?(?:_\d+hz)?\.\w+|{WORKER_DST}|\.\w+\.part)\Z"

# A backend is told neither LocalAI's data folder nor a worker's staging folder, so these match the end of a path.
VOICE_PROFILE = rf"(?:/\.leases/{_UUID}/|{_STAGED}){_UUID}\.wav\Z"
STAGED_CLIP = rf"{_STAGED}[^/]+\Z"
