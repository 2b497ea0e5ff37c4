import asyncio

from harness import FRAGMENTS, KEY, TEXT, URL, record

# isort: split
import aiohttp
from livekit.agents.types import USERDATA_TIMED_TRANSCRIPT, APIConnectOptions
from livekit.plugins import elevenlabs, openai

PATIENT = APIConnectOptions(max_retry=0, timeout=60)  # for a loaded machine


async def hear(name, stream):
    frames = [event.frame async for event in stream]
    await stream.aclose()
    words = [word for frame in frames for word in frame.userdata.get(USERDATA_TIMED_TRANSCRIPT, [])]
    audio = b"".join(bytes(frame.data) for frame in frames)
    record(name, audio, rate=frames[0].sample_rate, words=[[word.strip(), word.start_time] for word in words])


def written(tts):
    stream = tts.stream(conn_options=PATIENT)
    for fragment in FRAGMENTS:
        stream.push_text(fragment)
    stream.end_input()
    return stream


async def main():
    async with aiohttp.ClientSession() as session:
        common = {"base_url": f"{URL}/v1", "api_key": KEY, "voice_id": "woman", "http_session": session}
        tts = elevenlabs.TTS(**common)
        await hear("whole", tts.synthesize(TEXT, conn_options=PATIENT))
        await asyncio.gather(hear("streamed", written(tts)), hear("streamed beside it", written(tts)))
        record("lists", voices=[voice.id for voice in await tts.list_voices()])
        await tts.aclose()
        tts = elevenlabs.TTS(**common, encoding="pcm_24000", chunk_length_schedule=[80], enable_ssml_parsing=True)
        await hear("word by word", written(tts))
        await tts.aclose()
    tts = openai.TTS(base_url=f"{URL}/v1", api_key=KEY, model="vox8", voice="woman")
    await hear("openai", tts.synthesize(TEXT, conn_options=PATIENT))
    await tts.aclose()


asyncio.run(main())
