"""The limits of a VoxCPM2 prompt: its context, its length cap and its embedding."""

import pytest
from tokenizers import Tokenizer

from vox8.engine.engine import Engine
from vox8.errors import InvalidInput, LoadError
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import SegmentRequest
from vox8.models.registry import AnySpeechOptions
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.prompt import PromptBuilder

CONFIG = Config.read(DEMO_FOLDER)


@pytest.mark.parametrize(("ratio", "seconds"), [(6, 51), (12, 99)])
def test_a_script_of_one_token_a_byte_is_capped_by_its_seconds(ratio, seconds):
    take = SegmentRequest("က" * 150, 0, AnySpeechOptions(retry_badcase_ratio_threshold=ratio))  # 12 s
    assert PromptBuilder(DEMO_FOLDER, CONFIG, 8192).build(take).limit * 0.16 == pytest.approx(seconds, abs=0.2)


def test_a_later_segment_that_needs_the_context_settles_the_mode_of_the_first(monkeypatch):
    with Engine("demo", device="cpu", context=230, slots=1) as engine:
        takes, prepare = [], engine.runner.prepare
        monkeypatch.setattr(engine.runner, "prepare", lambda take: (prepare(take), takes.append(take))[0])
        options = {"voice": "woman", "language": "en", "max_steps": 1, "segment_seconds": 3}
        with engine.say("Good morning and welcome. [pause] Thank you.", **options) as speech:
            assert (speech.mode, speech.notes) == ("both", [])
        takes.clear()
        speech = engine.say("Good morning and welcome. [pause]" + "က" * 34, **options)
        assert speech.mode == "reference" and "too little of the context" in speech.notes[0]
        speech.samples()
        assert [take.mode for take in takes] == ["reference"] * 2


def test_a_transcript_that_leaves_no_room_is_refused_if_its_mode_was_asked_for(engine):
    options = {"voice": "woman", "ref_text": "မင်္ဂလာပါ " * 60}
    with pytest.raises(InvalidInput, match="positions"):
        engine.say("Hello.", clone_mode="both", **options)


def test_added_tokens_that_the_model_does_not_embed_are_plain_text(tmp_path):
    tokenizer = Tokenizer.from_file(str(DEMO_FOLDER / "tokenizer.json"))
    spare = CONFIG.lm_config.vocab_size - tokenizer.get_vocab_size()
    tokenizer.add_special_tokens([*(f"<|spare{index}|>" for index in range(spare)), "<|extra|>", "<|more|>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    text = "Hello <|extra|> <|audio_end|> <|more|>"
    assert max(tokenizer.encode(text).ids) >= CONFIG.lm_config.vocab_size
    saved, original = (PromptBuilder(folder, CONFIG, 512) for folder in (tmp_path, DEMO_FOLDER))
    assert saved.token_ids(text) == original.token_ids(text)
    smaller = CONFIG.model_copy(update={"lm_config": CONFIG.lm_config.model_copy(update={"vocab_size": 200})})
    with pytest.raises(LoadError, match="but the model embeds 200"):
        PromptBuilder(tmp_path, smaller, 512)
