import json


def test_both_replies_say_what_was_taken_as_a_style(fake):
    text, params = "(cheerful) Say 7.", {"seed": "5"}
    assert fake.open_whole(text, fake.folder / "out.wav", params=params).result().message == 'seed 5; style "cheerful"'
    assert json.loads(next(iter(fake.open_stream(text, params=params))).message)["style"] == "cheerful"
