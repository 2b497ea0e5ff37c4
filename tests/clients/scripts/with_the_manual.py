import asyncio
import os
import re
from pathlib import Path

from harness import FOLDER, KEY, URL, record

page = (Path(__file__).parents[3] / "docs" / "agents.md").read_text(encoding="utf-8")
examples = [each for each in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "import vox8" not in each]


async def main():
    for example in examples:
        exec(example.replace("127.0.0.1:8080", URL.removeprefix("http://")).replace('"unused"', repr(KEY)), {})


os.chdir(FOLDER)
asyncio.run(main())
record("examples", (FOLDER / "hello.mp3").read_bytes(), count=len(examples))
