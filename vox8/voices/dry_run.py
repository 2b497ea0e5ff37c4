"""The segments of a text as the model would get them, worked out with no weights."""

from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from vox8.errors import InvalidInput, LoadError
from vox8.loading.folder import read_config
from vox8.models.interface import Family, RunnerInfo
from vox8.models.registry import DEFAULT_MODEL, FAMILIES, AnyLoadOptions, AnySpeechOptions, find_model, identify
from vox8.settings import SpeechOptions, split_options
from vox8.text.cuts import Ending
from vox8.text.segmenter import Pause, Segmenter, TextSegment
from vox8.voices.finder import VoiceFinder
from vox8.voices.library import VoiceLibrary
from vox8.voices.style import style_of
from vox8.voices.voice import Voice, given_options, options_with


class PlannedSegment(NamedTuple):
    text: str  # as written
    spoken: str  # as the model gets it
    voice: str
    style: str
    ending: Ending  # decides the silence that follows


def dry_run(text: str, model: str | Path = DEFAULT_MODEL, **options: object) -> list[PlannedSegment | Pause]:
    """What `Engine(model).say(text)` would speak. It takes load and speech options, and downloads nothing."""
    if not text.strip():
        raise InvalidInput("the text is empty")
    load_values, speech_values = split_options(options, AnyLoadOptions, AnySpeechOptions)
    load, given = AnyLoadOptions().updated(load_values), given_options(speech_values)
    family, folder = _family_of(model)
    takes_style, seconds = (facts := family or RunnerInfo).takes_style, facts.segment_seconds
    library, finder = _voices(VoiceLibrary(load.voices_dir).folder, folder and folder / "voices", load.models_dir)
    first = AnySpeechOptions().updated(given).voice

    @cache
    def chosen(name: str) -> tuple[Voice, SpeechOptions]:
        voice = finder.named(name or first, allow_paths=True)
        return voice, options_with(AnySpeechOptions(), voice, given)

    own = chosen("")[1]
    limit = own.segment_seconds or (folder and configured_segment_seconds(folder)) or seconds
    segmenter = Segmenter(limit, own, takes_style, library.pronunciations(), lambda name: chosen(name)[1])
    segmenter.write(text)
    segmenter.end()

    def planned(item: TextSegment) -> PlannedSegment:
        voice, options = chosen(item.voice)
        style = style_of(voice, options.instructions, "instructions" in given, item.style).prompt
        return PlannedSegment(item.text, item.spoken, voice.name or item.voice or first, style, item.ending)

    return [item if isinstance(item, Pause) else planned(item) for item in segmenter.ready()]


def configured_segment_seconds(folder: Path) -> float | None:
    """The segment length in config.json's "vox8" table, for a model that was trained on short passages."""
    settings = read_config(folder).get("vox8", {}) if (folder / "config.json").exists() else {}
    try:
        checked = AnySpeechOptions().updated({"segment_seconds": settings.get("segment_seconds")})
    except (InvalidInput, AttributeError) as error:
        raise LoadError(f'cannot use "vox8" in {folder / "config.json"}: {error}') from None
    return checked.segment_seconds


@lru_cache(1)
def _voices(folder: Path, model_voices: Path | None, models_dir: Path | None) -> tuple[VoiceLibrary, VoiceFinder]:
    """Kept between calls, of which a book makes one for each paragraph. Both notice when a file changes."""
    library = VoiceLibrary(folder, model_voices)
    return library, VoiceFinder(library, None, models_dir)


def _family_of(model: str | Path) -> tuple[Family | None, Path | None]:
    """The family and the model's folder. A hub id is judged by its name alone."""
    name = str(model)
    if name.count("/") != 1 or name.startswith(("/", ".", "~")) or Path(name).exists():
        family, path = identify(find_model(model))
        return family, path if path.is_dir() else path.parent
    named = (each for each in FAMILIES.values() if any(part in name.lower() for part in (each.name, *each.hub_names)))
    return next(named, None), None
