import re

from tests.fronts.options_page import PAGE, current_page
from vox8.cli import COMMANDS


def test_the_option_tables_are_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run: python -m tests.fronts.options_page"


def test_every_command_is_in_the_manual():
    listed = re.findall(r"^\| `(\w+)` \|", PAGE.with_name("cli.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert tuple(listed) == COMMANDS
