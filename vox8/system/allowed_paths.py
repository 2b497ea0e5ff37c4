"""The files that a remote caller may name as a voice."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class AllowedPaths:
    """An allowlist of files. A file is judged by its real path, with every link resolved."""

    # Folders, with all that is under them, and single files.
    roots: tuple[Path, ...] = ()
    # Searched for in the real path. `include` admits files outside the roots, and `exclude` wins over both.
    include: re.Pattern[str] | None = None
    exclude: re.Pattern[str] | None = None

    def admits(self, path: Path) -> bool:
        """Whether the file is on the list. A missing one is not, so the answer tells nothing of other files."""
        try:
            real = Path(os.path.realpath(path, strict=True))
        except OSError:
            return False
        if not real.is_file() or (self.exclude and self.exclude.search(real.as_posix())):
            return False
        if self.include and self.include.search(real.as_posix()):
            return True
        return any(real.is_relative_to(os.path.realpath(root)) for root in self.roots)
