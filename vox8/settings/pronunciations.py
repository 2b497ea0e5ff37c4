"""The forms in which a pronunciation list may be given."""

import json
import re

MOST_ENTRIES = 1000
LONGEST_ENTRY = 200  # characters on each side

Entries = tuple[tuple[str, str], ...]  # each a word or phrase, and how to say it


def parse_entries(given: object) -> Entries:
    """Takes a mapping, its JSON, a list of pairs or of texts, or a text of `word=respelling` parted by `;` or lines."""
    entries: list[tuple[str, str]] = []
    for item in given if isinstance(given, list | tuple) else [given]:
        if isinstance(item, str) and item.lstrip().startswith("{"):
            try:
                item = json.loads(item)
            except (ValueError, RecursionError):
                raise ValueError("it is not a JSON object") from None
        if isinstance(item, str):
            item = [entry.split("=", 1) for entry in re.split("[;\n]", item) if entry.strip()]
        else:
            item = list(item.items()) if isinstance(item, dict) else [item]
        if len(entries) + len(item) > MOST_ENTRIES:
            raise ValueError(f"it has more than {MOST_ENTRIES:,} entries")
        entries += map(checked_entry, item)
    return tuple(entries)


def checked_entry(entry: object) -> tuple[str, str]:
    if not (isinstance(entry, list | tuple) and len(entry) == 2 and all(isinstance(side, str) for side in entry)):
        raise ValueError("write each entry as word=respelling or word={phonemes}")
    written, spoken = (" ".join(side.split()) for side in entry)
    if not (0 < len(written) <= LONGEST_ENTRY and 0 < len(spoken) <= LONGEST_ENTRY):
        raise ValueError(f"each side of an entry takes 1 to {LONGEST_ENTRY} characters")
    if re.search("[\0-\x1f\ud800-\udfff]", written + spoken):
        raise ValueError("an entry holds a character that is not text")
    if re.search("[{}]", re.sub("{[^{}]+}", "", spoken)):
        raise ValueError("the braces around phonemes must be in pairs")
    return written, spoken
