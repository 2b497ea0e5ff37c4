from urllib.parse import quote

import pytest

from tests.fronts.rig import CLIP


@pytest.mark.parametrize("name", ["O'Brien", "Anna\u2019s mum", "Anna (whispering)", "D'Arcy (old"])
def test_a_name_with_apostrophes_and_parentheses_works_wherever_a_name_does(server, hummer, name):
    client = server.client
    assert client.post("/v1/audio/voices", data={"name": name}, files={"audio_sample": CLIP}).json()["id"] == name
    for fields in ({"input": "Hello.", "voice": name}, {"input": f"[voice:{name}] Hello."}):
        assert client.post("/v1/audio/speech", json=fields).status_code == 200
        take = hummer.takes.pop()
        assert (take.text, take.style, len(take.clip["clip"])) == ("Hello.", "", 64)
    assert client.delete(f"/v1/audio/voices/{quote(name)}").status_code == 200
