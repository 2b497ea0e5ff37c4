"""From the host's messages to options."""

import contextlib
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backend.process import ROOT
from vox8.errors import InvalidInput
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.serve.grpc import wire
from vox8.serve.grpc.options import BackendOptions, HostOptions
from vox8.serve.grpc.translate import load_request, speech_request
from vox8.settings import split_options
from vox8.system.allowed_paths import AllowedPaths


def parse(*entries, **fields):
    order = load_request(wire.ModelOptions(Options=entries, **fields))
    load, speech = split_options(order.options, AnyLoadOptions, AnySpeechOptions)
    return dict(AnyLoadOptions().updated(load)) | dict(AnySpeechOptions().updated(speech))


@pytest.mark.parametrize(
    ("entry", "name", "value"),
    [
        ("optimize:false", "optimize", False),
        ("optimize: False", "optimize", False),
        (" optimize = off ", "optimize", False),
        ("normalize", "normalize", True),
        ("inference_timesteps:12.0", "inference_timesteps", 12),
        ("device:cuda:1", "device", "cuda:1"),
        ("ref_text:10", "ref_text", "10"),
        ("prompt_text:Note: a=b", "ref_text", "Note: a=b"),
    ],
)
def test_values_are_read_by_their_declared_type(entry, name, value):
    assert parse(entry)[name] == value


@pytest.mark.parametrize(
    "entry",
    ["cfg_value:nan", "inference_timesteps:2.5", "optimize:maybe", "optimise:true", "denoise:true", "slots:", "seed"],
)
def test_a_bad_entry_is_named(entry):
    with pytest.raises(InvalidInput, match=entry.partition(":")[0]):
        parse(entry)


def test_the_stock_backends_options_and_the_hosts_own_entries_load():
    stock = ["cfg_value:2.0", "inference_timesteps:10", "normalize:false", "denoise:false", "streaming:true"]
    stock += ["retry_badcase:true", "retry_badcase_max_times:3", "retry_badcase_ratio_threshold:6.0", ""]
    own = ["voice_cloning:true", "voice_cloning=false", "codec:.artifacts/huggingface/ab12/snapshot"]
    assert parse(*stock, *own, Seed=1234, ContextSize=4096) == parse()


@pytest.mark.parametrize(
    "added",
    [["use_jinja:true"], ["cache_reuse:256"], ["parallel:8", "cache_reuse:256"]],
    ids=["4.0 and 4.1 with a GGUF file", "4.5.0 to 4.7.0", "4.5.0 to 4.7.0 with a GPU"],
)
def test_what_a_release_adds_for_llama_cpp_changes_nothing(added):
    assert parse("slots:3", *added) == parse("slots:3")
    with pytest.raises(InvalidInput, match="did you mean slots"):
        parse("slot:3", *added)


@pytest.mark.parametrize("entry", ["clip_dirs", "clip_dir:/a", "reply_gap:-1", "staged_clips:some"])
def test_a_bad_option_of_the_backends_own_is_named(entry):
    with pytest.raises(InvalidInput, match=entry.partition(":")[0]):
        parse(entry)


@pytest.mark.parametrize("name", BackendOptions.model_fields)
def test_the_backends_own_options_are_documented_and_closed_to_callers(name):
    assert f"| `{name}` |" in (ROOT / "docs/localai.md").read_text()
    with pytest.raises(InvalidInput, match=f"unknown option '{name}'"):
        speech_request(wire.TTSRequest(params={name: "1"}), AllowedPaths(), whole=True)


def test_shared_yaml_keys_act_and_options_win():
    keys = {"MainGPU": "1", "Quantization": "None", "EnforceEager": True, "MaxModelLen": 512, "AudioPath": "a.wav"}
    wanted = {"device": "cuda:1", "quantization": "none", "optimize": False, "context": 512, "voice": "a.wav"}
    assert wanted.items() <= parse(**keys).items()
    assert parse("device:cpu", **keys)["device"] == "cpu"
    assert (parse(CUDA=True)["device"], parse(CUDA=False)["device"]) == ("cuda", "auto")
    assert parse("slots:3", EngineArgs='{"slots": 2, "speed": 1.5}').items() >= {"slots": 3, "speed": 1.5}.items()
    with pytest.raises(InvalidInput, match="main_gpu"):
        parse(MainGPU="fastest")


def test_paths_start_from_the_models_folder():
    options = parse("voices_dir:v", ModelPath="/m", LoraAdapter="a", LoraAdapters=["/b", "c"], LoraScales=[0.5])
    assert (options["models_dir"], options["voices_dir"]) == (Path("/m"), Path("/m/v"))
    assert [(str(each.path), each.scale) for each in options["lora"]] == [("/m/a", 1), ("/b", 0.5), ("/m/c", 1)]
    assert [(str(each.path), each.scale) for each in parse("lora:a:0.5", ModelPath="/m")["lora"]] == [("/m/a", 0.5)]
    for file in ("/m/owner/name", "/m/.artifacts/huggingface/ab12/snapshot"):
        assert parse(Model="owner/name", ModelFile=file)["models_dir"] == Path("/m")


def test_the_model_is_its_file_if_that_exists(tmp_path):
    def model(name, file):
        return load_request(wire.ModelOptions(Model=name, ModelFile=str(file))).model

    assert model("owner/name", tmp_path) == tmp_path
    assert model("owner/name", tmp_path / "owner/name") == "owner/name"
    assert model("", tmp_path) == "openbmb/VoxCPM2"


NAMES = (
    st.sampled_from([*AnyLoadOptions.model_fields, *AnySpeechOptions.model_fields, *HostOptions.model_fields])
    | st.text()
)
VALUES = st.text() | st.floats().map(str) | st.integers().map(str) | st.sampled_from(["true", "9" * 5000, "a:1", "\0"])
ENTRIES = st.builds("{}{}{}".format, NAMES, st.sampled_from([":", "=", ": ", ""]), VALUES)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(ENTRIES, max_size=2), st.sampled_from(["MainGPU", "EngineArgs", "Model", "LoraAdapter"]), VALUES)
def test_any_load_is_sound_or_refused(entries, field, value):
    for fields in ({"ModelPath": "/m"}, {field: value}):
        with contextlib.suppress(InvalidInput):
            assert all(math.isfinite(each) for each in parse(*entries, **fields).values() if isinstance(each, float))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(NAMES, VALUES)
def test_any_param_is_kept_or_refused_by_name(name, value):
    try:
        request = speech_request(wire.TTSRequest(params={name: value}), AllowedPaths(), whole=True)
        options = AnySpeechOptions().updated(request.options)
    except InvalidInput as error:
        assert repr(name)[1:20].rstrip("'\"") in str(error) or name == "prompt_text"
    else:
        assert name in options.model_fields_set | HostOptions.model_fields.keys()
