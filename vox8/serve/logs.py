"""Keeps callers' text out of the log. An exception's message may quote it, so only types and frames are logged."""

import logging
import traceback


def without_exception_messages(record: logging.LogRecord) -> bool:
    """A logging filter that replaces a record's traceback with one that has no messages."""
    error = record.exc_info[1] if record.exc_info else None
    parts: dict[int, str] = {}
    while error is not None and id(error) not in parts:
        parts[id(error)] = "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__
        error = error.__cause__ or error.__context__
    if parts:
        record.exc_info, record.exc_text = None, "\nwhich led to\n".join(reversed(parts.values()))
    return True
