"""The tiles that `vox8 tune` found: one file for each card and version of Triton."""

import json
import logging
import re
from collections.abc import Iterable
from pathlib import Path

import triton

from vox8.ops.triton.launch import GpuInfo
from vox8.ops.triton.tiles import Tiles, parse_table, table_json
from vox8.system.files import whole_file

log = logging.getLogger(__name__)

VERSION = 1


def tile_file_name(card: str, gpu: GpuInfo) -> str:
    """The features count too: tiles that were found with FP8 and PDL do not suit the kernels without them."""
    features = "-fp8" * gpu.has_fp8 + "-pdl" * gpu.has_pdl
    slug = re.sub(r"[^a-z0-9]+", "-", card.lower()).strip("-")
    return f"vox8-tiles-{slug}-sm{gpu.capability}x{gpu.sms}{features}-triton{triton.__version__}.json"


def write_tiles(path: Path, tiles: Tiles) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as file:
        file.write(json.dumps({"version": VERSION, "tiles": table_json(tiles)}, indent=1).encode())


def read_tiles(folders: Iterable[Path], name: str) -> Tiles:
    """Those of the first usable file of that name. Tiles only add speed, so a bad file costs a warning."""
    for path in (folder / name for folder in folders):
        try:
            content = json.loads(path.read_bytes())
            if content["version"] != VERSION:
                raise ValueError(f"it has version {content['version']}, and this vox8 reads {VERSION}")
            return parse_table(content["tiles"])
        except FileNotFoundError:
            pass
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("cannot use %s, so run `vox8 tune` again: %s", path, error)
    return {}
