import re

from tests.fronts.options_page import PAGE, current_page
from tests.fronts.rig import decode
from vox8.cli import COMMANDS


def test_the_option_tables_are_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run: python -m tests.fronts.options_page"


def test_every_command_is_in_the_manual():
    listed = re.findall(r"^\| `(\w+)` \|", PAGE.with_name("cli.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert tuple(listed) == COMMANDS


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_http_examples_run(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in python_examples(PAGE.with_name("http.md")):
        exec(example.replace("127.0.0.1:8080", server.url.removeprefix("http://")), {})
    assert decode((tmp_path / "hello.mp3").read_bytes())[2] == "mp3"
    assert (tmp_path / "reply.pcm").stat().st_size > 2 * 16000
