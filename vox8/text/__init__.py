"""From text as people and chat models write it to the segments that the model speaks."""

MAX_CHARACTERS = 200_000
