import json
import re
import shutil

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.fp8.models import DOWN_PROJ, TINY_FP8_LINEARS, copy_of, editing, forced_patches, runner_of
from vox8.cli import main
from vox8.errors import LoadError
from vox8.loading.documents import read_document
from vox8.models.voxcpm2.validate import validate
from vox8.quant.manifest import Manifest, sha256_of, write_manifest
from vox8.quant.policy import read_policy

FILES = ["model-fp8.safetensors", "config.json", "tokenizer.json", "vox8-policy.json", "LICENSE", "NOTICE"]


@pytest.fixture
def folder(artifacts, tmp_path):
    return copy_of(artifacts["static"], tmp_path)


def refused(folder, message):
    with pytest.raises(LoadError, match=re.escape(message)):
        validate(folder)


def reseal(folder):
    (folder / "MANIFEST.json").unlink()
    write_manifest(folder, read_policy(folder).source)


def test_the_command_passes_an_intact_folder_and_names_every_damaged_file(folder, capsys):
    assert main(["validate", str(folder)]) == 0
    assert f"{TINY_FP8_LINEARS} FP8 linears, {TINY_FP8_LINEARS} with static" in capsys.readouterr().out
    (folder / "LICENSE").unlink()
    (folder / "NOTICE").write_text("The credits, and more.")
    assert main(["validate", str(folder)]) == 1
    assert re.search(r"'LICENSE' is missing\n.*'NOTICE' is too long", capsys.readouterr().err)


@pytest.mark.parametrize("name", FILES)
def test_a_flipped_byte_a_truncation_and_a_loss_are_named(folder, name):
    content = bytearray((folder / name).read_bytes())
    content[len(content) // 2] ^= 1
    (folder / name).write_bytes(content)
    refused(folder, f"{name!r} has changed")
    (folder / name).write_bytes(content[:-1])
    refused(folder, f"{name!r} is cut short")
    (folder / name).unlink()
    refused(folder, f"{name!r} is missing")


@pytest.mark.parametrize("path", ["../outside", "voices/../../outside", "{parent}/outside", "..\\outside", "C:outside"])
def test_a_path_that_leaves_the_folder_is_named_even_if_its_file_matches(folder, path):
    outside = shutil.copyfile(folder / "LICENSE", folder.parent / "outside")
    path = path.format(parent=folder.parent)
    with editing(folder / "MANIFEST.json") as manifest:
        manifest["files"].append({"path": path, "size": outside.stat().st_size, "sha256": sha256_of(outside)})
    refused(folder, f"{path!r} is a path that leaves the folder")


@pytest.mark.parametrize("name", FILES[:4])
def test_a_manifest_must_cover_what_is_loaded(folder, name):
    with editing(folder / "MANIFEST.json") as manifest:
        manifest["files"] = [entry for entry in manifest["files"] if entry["path"] != name]
    refused(folder, f"{name!r} is not listed")


def test_files_that_a_host_adds_do_no_harm(folder):
    before = forced_patches(runner_of(folder))
    for name in ["model-fp8.safetensors.sha256", "README.md", "model.safetensors", "audiovae.pth", ".cache/lock"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("not ours")
    assert validate(folder).files == len(FILES)
    assert (forced_patches(runner_of(folder)) == before).all()


def test_the_hubs_cache_of_links_passes(folder, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for blob in folder.iterdir():
        (snapshot / blob.name).symlink_to(blob)
    assert validate(snapshot).files == len(FILES)


def test_another_makers_manifest_needs_no_policy(folder):
    (folder / "vox8-policy.json").unlink()
    files = {path.name: {"bytes": path.stat().st_size, "sha256": sha256_of(path)} for path in folder.iterdir()}
    del files["MANIFEST.json"]
    (folder / "MANIFEST.json").write_text(json.dumps({"source": "openbmb/VoxCPM2", "files": files}))
    assert validate(folder)[2:] == (TINY_FP8_LINEARS, TINY_FP8_LINEARS, None)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("vox8-policy.json", lambda policy: policy["fp8_modules"].remove(DOWN_PROJ), f"are FP8: {DOWN_PROJ}"),
        ("vox8-policy.json", lambda policy: policy.update(scheme="channel"), "do not fit the channel scheme"),
        ("model-fp8.safetensors", lambda t: t.pop(f"{DOWN_PROJ}.input_scale"), f"static scheme: {DOWN_PROJ}"),
        ("model-fp8.safetensors", lambda t: t.update({"audio_vae.spare": torch.ones(1)}), "not use: audio_vae.spare"),
        (
            "config.json",
            lambda config: config.update(residual_lm_num_layers=2),
            "lacks the tensor residual_lm.layers.1",
        ),
    ],
)
def test_header_config_and_policy_must_agree(folder, file, change, message):
    with editing(folder / file) as content:
        change(content)
    reseal(folder)
    refused(folder, message)


def test_a_newer_format_is_refused_rather_than_misread(folder):
    (folder / "vox8-policy.json").write_text('{"format_version": 2}')
    with pytest.raises(LoadError, match="format version 2"):
        runner_of(folder)


@pytest.fixture(scope="module")
def target(artifacts, tmp_path_factory):
    return copy_of(artifacts["channel"], tmp_path_factory.mktemp("fuzz"))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["files", "path", "size"]), inner),
    max_leaves=6,
)
PIECES = ["..", ".", "/", "\\", "\0", "\n", "\ud800", "C:", "~", "LICENSE", "x" * 300]
ENTRY = st.fixed_dictionaries(
    {
        "path": st.lists(st.sampled_from(PIECES), max_size=5).map("".join) | JSON,
        "size": st.just(len("The terms.")) | JSON,
        "sha256": st.just("0" * 64),
    }
)
MANIFEST = JSON | st.fixed_dictionaries({"files": st.lists(ENTRY, max_size=3) | st.dictionaries(st.text(), ENTRY)})


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.binary() | MANIFEST.map(lambda manifest: json.dumps(manifest).encode()))
@example(b"[" * 100_000)
@example(b'{"files": [], "source": ' + b"[" * 900 + b"]" * 900 + b"}")
@example(b'{"files": [{"size": ' + b"9" * 5000 + b"}]}")
def test_any_false_manifest_gives_a_printable_error(target, content):
    (target / "MANIFEST.json").write_bytes(content)
    with pytest.raises(LoadError) as refusal:
        validate(target)
    assert b"MANIFEST.json" in str(refusal.value).encode()


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.data())
def test_a_flipped_bit_in_the_manifest_is_caught_unless_it_changes_nothing(artifacts, target, data):
    original = artifacts["channel"] / "MANIFEST.json"
    content = bytearray(original.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    (target / "MANIFEST.json").write_bytes(content)
    try:
        validate(target)
    except LoadError:
        return
    assert read_document(target / "MANIFEST.json", Manifest) == read_document(original, Manifest)
