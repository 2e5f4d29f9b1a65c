"""A secret with no telling name is known by the call that takes it, or by its randomness."""

import json

import pytest

import trialrun as tr
from trialrun._store.masking.secrets import Secrets

KEY, OTHER = "u7GkQ2xVn9LbT4rWz1Hc", "Zp3Kd8sWq5NvB1xRt6MhY0cLf"
HEX, UUID = "9f3c71d2b8e04a56c1f7d39b20e8a64c", "3f1c9b2e-7a41-4c08-9d55-e2b7a6c1f904"


def found_in(code):
    secrets = Secrets()
    secrets.learn(code, code=True)
    return secrets.known


@pytest.mark.parametrize(
    ("code", "secret"),
    [
        ("rf = Roboflow('{}')", KEY),
        ("anything = ['{}']", OTHER),
        ("# the old one: {}", OTHER),
        ("Experiment('{}', project_name='demo')", HEX),
        ("WeatherClient(\n    '{}',\n)", HEX),
        ("Pinecone.connect('{}')", UUID),
        ("wandb.login(key='{}', relogin=True)", HEX),
        ("login('{}', add_to_git_credential=True)", "abc123xyz"),
        ("ftp.login('me', '{}', timeout=3)", "sesame"),
        ("api.authenticate(os.getenv('ME', 'me'), '{}')", "open-sesame"),
        ("auth.sign_in_with_password('me@example.org', '{}')", "sesame!"),
        ("get('https://example.org/?q=a&appid={}')", HEX),
        ("get(url, params=dict(**{{'appid': '{}'}}))", HEX),
        ("ngrok.set_auth_token('{}')", "Winter2041x"),
        ("# old: password = {}", "Winter2041x"),
        ("session.auth = ('me', '{}')", "sesame"),
        ("pika.PlainCredentials('me', '{}')", "sesame"),
    ],
)
def test_found(code, secret):
    assert found_in(code.format(secret)) == [secret]


def test_a_token_in_an_argument_that_is_json():
    words = ['opts={"token":"Winter2041x","pad_token":"padding1"}']
    assert Secrets().hide_arguments(words) == ['opts={"token":"***","pad_token":"padding1"}']


def test_names_hashes_and_ids_are_not():
    code = f"""
        load("Wav2Vec2CTCTokenizer", "ViTMAEForPreTraining", "LayoutLMv3TokenizerFast")
        check("{HEX}", "{UUID}", "data/{KEY}/train", "https://example.org/d/{KEY}")
        file_id = "{KEY}"; gdown.download("1{KEY}{OTHER[:12]}")
        molecule = "CCN1CCOc2ccccc2C1CCNc1ccccc1"; letters = "abcdefghijKLMNOPQRSTUV012"
        Experiment("resnet50_baseline_2024"); Client("localhost:8786"); log_input(rows, "training")
        login("me", "https://example.org"); Client(run_id="{HEX}")
        def authenticate(user: "Person", password: "Password"): ...
    """
    assert found_in(code) == []


def test_a_short_password_is_masked_only_in_its_place(project):
    code = (
        "password = 'abc'\nif not password:\n    ftp.login('me', 'pw')\nprint('pw', len(password))"
    )
    project.write("train.py", code)
    record = tr.run("train.py")
    masked = code.replace("'abc'", "'***'").replace("'pw')", "'***')")
    assert record.source["train.py"].read_text() == masked
    assert tr.rerun(record).output() == "pw 3\n"


def test_none_is_stored_and_a_rerun_has_them(project):
    code = f"""
        import os
        word = "none"
        keys = ["{KEY}"]
        os.path.exists(word), os.path.exists(keys[0])
        print(keys[0] == "{KEY[::-1][:9]}"[::-1].join(["{KEY[:11]}", ""]), len(word), word, keys)
        print("fetched", word[::-1])
    """
    project.write("train.py", code)
    cell = {"cell_type": "code", "source": [f"Experiment('{HEX}')"]}
    project.write("notes.ipynb", json.dumps({"cells": [cell]}))
    record = tr.run("train.py", {"word": OTHER})
    assert record.output() == "True 25 *** ['***']\nfetched ***\n"
    assert "word=VALUE" in project.refused("rerun", record.id)
    assert tr.rerun(record, {"word": OTHER}).output() == record.output()
    stored = b"".join(path.read_bytes() for path in project.runs.rglob("*") if path.is_file())
    assert not [each for each in (KEY, OTHER, OTHER[::-1], HEX) if each.encode() in stored]
