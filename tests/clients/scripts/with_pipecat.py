import asyncio

from harness import FRAGMENTS, KEY, URL, record

# isort: split
import aiohttp
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.services.elevenlabs.tts import ElevenLabsHttpTTSService, ElevenLabsTTSService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

RATE = 24_000
COMMON = {"api_key": KEY, "stop_frame_timeout_s": 60}  # A loaded machine may take longer than its 3 s.
LONG_REPLY = ("Hello world. ", "The quick brown fox jumps over the lazy dog. ", "Thank you and goodbye.")


class Loudspeaker(BaseOutputTransport):
    """Plays in real time, and keeps what was played."""

    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.played, self._free_at = b"", 0.0

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        now = asyncio.get_running_loop().time()
        self.played += frame.audio
        self._free_at = max(self._free_at, now - 0.1) + len(frame.audio) / 2 / RATE
        await asyncio.sleep(self._free_at - now)
        return True


async def converse(tts, *replies):
    """Each reply is its name, its fragments, and the seconds of it after which the user interrupts, if at all."""
    context, speaker, started, stopped = LLMContext(), Loudspeaker(), asyncio.Event(), asyncio.Event()
    assistant = LLMContextAggregatorPair(context).assistant()
    parameters = PipelineParams(audio_out_sample_rate=RATE)
    worker = PipelineWorker(Pipeline([tts, speaker, assistant]), params=parameters, enable_rtvi=False)
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    assistant.add_event_handler("on_assistant_turn_stopped", lambda *_: stopped.set())

    async def talk():
        await started.wait()
        for name, fragments, interrupt_at in replies:
            speaker.played = b""
            stopped.clear()
            texts = map(frames.LLMTextFrame, fragments)
            await worker.queue_frames([frames.LLMFullResponseStartFrame(), *texts, frames.LLMFullResponseEndFrame()])
            if interrupt_at:
                while len(speaker.played) < 2 * RATE * interrupt_at:
                    await asyncio.sleep(0.005)
                await worker.queue_frame(frames.InterruptionFrame())
            await stopped.wait()
            heard = None
            while heard != speaker.played:  # The last words may still be playing.
                heard = speaker.played
                await asyncio.sleep(1)
            record(name, speaker.played, rate=RATE, context=context.get_messages()[-1]["content"])
        await worker.queue_frame(frames.EndFrame())

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await asyncio.gather(runner.run(), talk())


async def main():
    settings = ElevenLabsTTSService.Settings(voice="woman", stability=0.5, speed=1.0)
    socket = ElevenLabsTTSService(url=URL.replace("http", "ws"), settings=settings, **COMMON)
    await converse(socket, ("socket", FRAGMENTS, 0), ("interrupted", LONG_REPLY, 4), ("afterwards", FRAGMENTS, 0))
    async with aiohttp.ClientSession() as session:
        settings = ElevenLabsHttpTTSService.Settings(voice="woman")
        http = ElevenLabsHttpTTSService(base_url=URL, aiohttp_session=session, settings=settings, **COMMON)
        await converse(http, ("http", FRAGMENTS, 0))
    settings = OpenAITTSService.Settings(voice="alloy")
    await converse(OpenAITTSService(base_url=f"{URL}/v1", settings=settings, **COMMON), ("openai", FRAGMENTS, 0))


asyncio.run(main())
