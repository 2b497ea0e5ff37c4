"""Each kind of work through each interface, beside the time that the model alone needs for it."""

import asyncio
import itertools
import random
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import soundfile

from benchmarks.interfaces import CODECS, VOICE_ONLY, Interface, Options, in_python, served_interfaces
from benchmarks.work import Figures, sentences
from vox8.audio.pcm import Samples
from vox8.engine.engine import Engine
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import Runner

_NEW_CLIP = "a new clip"
_STEPS = 8, 32, 75  # Each is a setting of one saved voice, which all three engines cache while warming up.
_COMPRESSED, _COMMANDS = tuple(f"HTTP {name}" for name in CODECS), ("CLI", "CLI book")
_REPEAT_SECONDS, _MOST_REPEATS = 0.25, 5  # Work is repeated until either is reached, and the median counts.
_CHINESE = (
    "清晨的雾还没有散去，渔船已经一条接一条地离开了港口，老人站在堤岸上，看着它们慢慢变成远处的小点。"
    "他年轻的时候也出过海，知道哪一片水域鱼多，哪一种云意味着风暴，如今这些都只能讲给孙子听了。"
    "孙子却更关心城里的事情，总问火车要坐多久，高楼到底有多少层，晚上的街道是不是真的和白天一样亮。"
)


@dataclass(frozen=True)
class Work:
    """Random weights never stop, so `steps` ends each segment about where its text would."""

    texts: Sequence[str]  # one for each caller
    steps: int
    options: Options = field(default_factory=dict)  # The voice is a cached 10 s clip, unless they name another.
    skipped: Sequence[str] = (*_COMPRESSED, *_COMMANDS)  # interfaces

    def takes(self, interface: str) -> bool:
        return interface not in self.skipped and not (self.options and interface in VOICE_ONLY)

    @property
    def delays(self) -> list[float]:
        """Callers arrive at random, 400 a second."""
        draw = random.Random(1)
        return [0.0, *itertools.accumulate(draw.expovariate(400) for _ in self.texts[1:])]


def _passage(segments: int, seed: int) -> list[str]:
    return [" ".join(sentences(segments, 24, seed))]


_SENTENCE = sentences(1, 13, 101)
WORK = {
    "two words": Work(["Good morning."], 8, skipped=["CLI book"]),
    "a sentence": Work(_SENTENCE, 32, skipped=["CLI book"]),
    "a sentence, no voice": Work(_SENTENCE, 32, {"voice": "random"}),
    "a sentence, a new clip": Work(_SENTENCE, 32, {"voice": _NEW_CLIP}),
    "a sentence, a new designed voice": Work(_SENTENCE, 32, {"voice": "default", "instructions": "An old man, slow"}),
    "a paragraph": Work(_passage(3, 202), 75, skipped=["CLI book"]),
    "a paragraph in Chinese": Work([_CHINESE], 75),
    "a paragraph at speed 1.25": Work(_passage(3, 203), 75, {"speed": 1.25}),
    "a chapter": Work(_passage(50, 204), 75, skipped=()),
    "8 callers": Work(sentences(8, 13, 205), 32),
    "32 callers": Work(sentences(32, 13, 206), 32, skipped=_COMMANDS),
    "128 callers": Work(sentences(128, 13, 207), 32),
    "ten chapters": Work(
        _passage(500, 208),
        75,
        skipped=(*_COMPRESSED, *_COMMANDS, *VOICE_ONLY, "gRPC streamed", "HTTP pcm", "SSE", "WebSocket"),
    ),
}


class _Stage(NamedTuple):
    """Model work that has to wait for the stage before it."""

    clip: Samples | None  # encoded first
    prompts: list[Any]


class Matrix:
    def __init__(self, engine: Engine, interfaces: dict[str, Interface]) -> None:
        """The servers behind `interfaces` must share the engine's voice library."""
        self._engine, self._interfaces = engine, {"Python": partial(in_python, engine), **interfaces}
        self._clips = _new_clips(engine.voices.folder)
        clip = (engine.voices.folder / f"{next(self._clips)}.wav").read_bytes()
        for steps in _STEPS:
            engine.voices.add(f"{steps}-steps", clip, settings={"max_steps": steps}, replace=True)

    async def warm_up(self) -> None:
        for label, interface in self._interfaces.items():
            for steps in _STEPS if label in ("Python", "gRPC streamed", "HTTP wav") else _STEPS[:1]:
                await self._once(interface, Work(_passage(1, 200), steps))

    async def row(self, name: str) -> Figures:
        """Milliseconds from the first caller's request to the last audio."""
        work, stages, runner = WORK[name], [_Stage(None, [])], self._engine.runner
        prepare, encode = runner.prepare, runner.encode_clip
        with mock.patch.multiple(
            runner,
            prepare=lambda take: stages[-1].prompts.append(prompt := prepare(take)) or prompt,
            encode_clip=lambda clip: stages.append(_Stage(clip, [])) or encode(clip),
        ):
            recorded = await self._once(self._interfaces["Python"], work)
        alone = partial(self._engine.scheduler.run_on_device, partial(_model_alone, runner, stages, work.delays))
        timers = {"model alone": partial(asyncio.to_thread, alone)}
        for label, interface in self._interfaces.items():
            if work.takes(label):
                timers[label] = partial(self._once, interface, work)
        figures = {}
        for label, timer in timers.items():
            times = [recorded if label == "Python" else await timer()]
            while sum(times) < _REPEAT_SECONDS and len(times) < _MOST_REPEATS:
                times.append(await timer())
            figures[f"{name}: {label}, ms"] = median(times) * 1e3
        return figures

    async def _once(self, interface: Interface, work: Work) -> float:
        options = {"voice": f"{work.steps}-steps", "max_steps": work.steps, **work.options}
        if options["voice"] == _NEW_CLIP:
            options["voice"] = next(self._clips)

        async def last_audio(text: str, delay: float) -> float:
            await asyncio.sleep(delay)
            if not (arrivals := [perf_counter() async for _ in interface(text, options)]):
                raise RuntimeError("no audio came")
            return arrivals[-1]

        start = perf_counter()
        return max(await asyncio.gather(*map(last_audio, work.texts, work.delays))) - start


def _model_alone(runner: Runner, stages: Sequence[_Stage], delays: Sequence[float]) -> float:
    """Seconds for a bare loop over ready prompts, which keeps every slot full and drops the audio."""
    start = perf_counter()
    for clip, prompts in stages:
        if clip is not None:
            runner.encode_clip(clip)
        waiting, running, unread = deque(itertools.zip_longest(prompts, delays[: len(prompts)], fillvalue=0)), {}, None
        free = deque(range(runner.info.slots))
        while waiting or running:
            while free and waiting and waiting[0][1] <= perf_counter() - start:
                running[slot := free.popleft()] = prompt = waiting.popleft()[0]
                runner.start(slot, prompt)
            launched = list(running.items()), runner.step(list(running))
            for (slot, prompt), output in zip(unread[0], unread[1](), strict=True) if unread else ():
                if output.end and running.get(slot) is prompt:
                    del running[slot]
                    runner.release(slot)
                    free.append(slot)
            unread = launched
    return perf_counter() - start


def _new_clips(folder: Path) -> Iterator[str]:
    """Saves a 10 s clip that no cache has seen, and gives its name."""
    samples, rate = soundfile.read(DEMO_FOLDER / "voices" / "woman.wav")
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count():
        soundfile.write(folder / f"clip-{number}.wav", np.resize(samples[number:], 10 * rate), rate)
        yield f"clip-{number}"


def measure(model: Path, slots: int, names: Sequence[str], program: str = "vox8") -> Figures:
    async def rows() -> Figures:
        figures = {}
        with Engine(model, slots=slots) as engine:
            async with served_interfaces(model, slots, program) as interfaces:
                matrix = Matrix(engine, interfaces)
                await matrix.warm_up()
                for name in names:
                    figures |= await matrix.row(name)
        return figures

    return asyncio.run(rows())


def measure_zonos2() -> Figures:
    from benchmarks import random_zonos2

    with random_zonos2.as_every_model:
        return measure(DEMO_FOLDER, 16, ["two words", "a sentence, a new clip", "8 callers"], random_zonos2.__name__)
