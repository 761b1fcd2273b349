"""URLs as they may be shown or logged."""

import re


def without_secrets(text: str) -> str:
    """`text` with the user, password and query string taken out of each URL in it."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"(://)(?:[^/\s]*|[^/\s:]*:(?!\d+/)\S*)@", r"\1", text))
