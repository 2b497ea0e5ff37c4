import base64

from harness import FOLDER, FRAGMENTS, KEY, TEXT, URL, record

# isort: split
from elevenlabs import ElevenLabs, VoiceSettings
from elevenlabs.core.api_error import ApiError

client = ElevenLabs(base_url=URL, api_key=KEY)
speech = client.text_to_speech
settings = VoiceSettings(stability=0.5, similarity_boost=0.75, style=0, use_speaker_boost=True, speed=1)


def characters(alignments):
    pairs = [
        pair for each in alignments for pair in zip(each.characters, each.character_start_times_seconds, strict=True)
    ]
    return {"text": "".join(character for character, _ in pairs), "starts": [start for _, start in pairs]}


def refusal(call):
    try:
        call()
    except ApiError as error:
        return [error.status_code, error.body["detail"]["status"]]


whole = speech.convert("woman", text=TEXT, model_id="eleven_multilingual_v2", voice_settings=settings, seed=1)
record("whole", b"".join(whole))
record("streamed", b"".join(speech.stream("woman", text=TEXT, output_format="opus_48000_64", seed=1)))

timed = speech.convert_with_timestamps("woman", text=TEXT, output_format="pcm_24000", seed=1)
record("whole with timestamps", base64.b64decode(timed.audio_base_64), **characters([timed.alignment]))
chunks = list(speech.stream_with_timestamps("woman", text=TEXT, output_format="pcm_24000", seed=1))
audio = b"".join(base64.b64decode(chunk.audio_base_64) for chunk in chunks)
record("streamed with timestamps", audio, **characters(chunk.alignment for chunk in chunks if chunk.alignment))

speech._ws_base_url = URL.replace("http", "ws")  # It insists on TLS, which is a reverse proxy's job.
record("realtime", b"".join(speech.convert_realtime("woman", text=iter(FRAGMENTS), voice_settings=settings)))

with (FOLDER / "clip.wav").open("rb") as clip:
    added = client.voices.ivc.create(name="my clone", files=[clip], description="From a test").voice_id
record("cloned", b"".join(speech.convert(added, text=TEXT, seed=1)))
record(
    "lists",
    models=[model.model_id for model in client.models.list()],
    voices=[voice.voice_id for voice in client.voices.get_all().voices],
    found=[voice.name for voice in client.voices.search(search="clone").voices],
    category=client.voices.get(added).category,
    deleted=client.voices.delete(added).status,
)
record(
    "errors",
    voice=refusal(lambda: list(speech.convert(added, text=TEXT))),
    key=refusal(ElevenLabs(base_url=URL, api_key="wrong").voices.get_all),
)
