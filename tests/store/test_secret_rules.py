"""What is masked in flags, source and console, and what must stay as it is."""

import json
import random
import re

import pytest

from trialrun._capture.console_writer import ConsoleLog
from trialrun._capture.snapshot.source import read_source
from trialrun._store import layout
from trialrun._store.masking.secrets import Secrets, has_mask
from trialrun._store.write.attempt import Attempt

SECRET = "Vb72mQx90Lkw"
LONG = SECRET * 3


def filled(text):
    """`@S` is a secret, `@L` a long one, `@H` one in hex, and `@W` one that is a plain word."""
    text = text.replace("@H", "5f9a1c7e" * 5)
    return text.replace("@S", SECRET).replace("@L", LONG).replace("@W", "swordfish")


def masked(text):
    return re.sub("@[SLHW]", "***", text)


def recorded(folder, name, text):
    (folder / name).write_text(text)
    return read_source(folder, None, Secrets()).files[name].decode()


@pytest.mark.parametrize(
    "words",
    [
        *("db_pass=@W", "DBPASS=@W", "mysql.pwd=@W", "pass=@S", "dbpassword=@W", "apiKey=@W"),
        *("api_key_prod=@W", "api_key_alice=@S", "token_2=@S", "secret_key_base=@S", "key=@L"),
        *("github_pat=@S", "--auth @S", "--hf-token=@W", "--password @W --epochs 3"),
        "url=https://example.invalid/a.csv?token=@W&rows=5",
        "--url https://example.invalid/a.csv?v=2&access_token=@S",
        "https://example.invalid/a.csv?sv=2020&sig=@S",
        "https://example.invalid/a.csv?X-Amz-Expires=60&X-Amz-Signature=@L",
        "db=postgresql://me:@S@db.invalid:5432/runs",
        "repo=https://@L@example.invalid/a.git",
        "dsn=Server=db;Uid=me;Pwd=@W;",
        'db={"user":"me","password":"@S"}',
    ],
)
def test_a_secret_in_an_argument(words):
    assert Secrets().hide_arguments(filled(words).split()) == masked(words).split()


@pytest.mark.parametrize(
    "words",
    [
        *("max_tokens=2048", "pad_token=pad_id_0", "tokenizer=gpt2-large", "num_passes=3"),
        *("bos_token=<s>", "key=val_loss", "second_pass=backward", "bypass=layer4_conv3"),
        *("token_mixer=conv3x3_v2", "token_dropout=0.1", "api_key_file=key-2024.bin"),
        *("secret_name=prod-db-2024", "monkey=resnet50_v2", "author=smith2020", "auth=basic"),
        *("cache_key=resnet50_imagenet1k_224px", "use_auth_token=true", "--no-token --lr 0.1"),
        *("url=https://example.invalid:8080/a?key=loss&max_tokens=5", "credentials=gcp-1.json"),
    ],
)
def test_an_ordinary_argument(words):
    assert Secrets().hide_arguments(words.split()) == words.split()


@pytest.mark.parametrize(
    "line",
    [
        'headers = {"Authorization": "Bearer @S"}',
        'session.headers["Authorization"] = "Basic @L"',
        'get(url, headers={"X-Api-Key": "@W", "Accept": "application/json"})',
        'DSN = "host=db user=trainer password=@W dbname=runs"',
        'DSN = "AccountName=trainer;AccountKey=@L;EndpointSuffix=core.invalid"',
        'DSN = """\n  password=@S\n"""',
        'API_KEY_PROD = "@W"',
        'API_KEYS = [\n    "@S",  # the first\n    "@L",\n]',
        'api_key: Optional[str] = b"@W"',
        'api_key = (\n    "@W"\n)',
        'api_key: str = field(default="@W")',
        'token = os.environ.get("HF_TOKEN") or "@W"',
        'login(os.getenv("HF_TOKEN") or "@W")',
        'password = os.environ.get("DATABASE", "@W")',
        'password = getattr(config, "database", "@W")',
        'password = "@W" if stage == "production" else "@S"',
        'user, password = "trainer", "@W"',
        'password, user = "@W", "trainer"',
        'if password == "@W": pass',
        'parser.add_argument("-p", "--password", help="see (this)", default="@W")',
        'flags.DEFINE_string("api_key", "@W", "described")',
        'run(["upload", "--token", "@W", "--folder", "results"])',
        'os.system("upload --token @S results")',
        'get(url, auth=("trainer", "@W")); server.login("trainer", "@S")',
        'wandb.login(key="@L")',
        'os.system("wandb login --relogin @H"); run(["sshpass", "-p", "@W", "scp", "a", "b"])',
        'os.system("mysql -u root -p@W runs"); os.system("docker login -u me -p @S")',
        'ftplib.FTP(host(), "trainer", "@W"); ftp.login(user, "@S")',
        'tokens = ["@S", "@L"]',
        "# the old one: api_key=@S",
        'KEY = """-----BEGIN RSA PRIVATE KEY-----\n@L\n@L\n-----END RSA PRIVATE KEY-----"""',
    ],
)
def test_a_secret_in_a_program(tmp_path, line):
    assert recorded(tmp_path, "train.py", filled(line)) == masked(line)


def test_an_ordinary_program(tmp_path):
    text = """
        tokenizer = load("bert-base-uncased", bos_token="<s>", pad_token="[PAD]", token=hf_token2)
        best = min(rows, key=itemgetter("val_loss")); monitor(key="val_loss", mode="minimum")
        token = os.environ["HF_TOKEN"]; api_key = config.get("openai_settings")
        password = getpass("Password:"); secret = read("settings/production")
        connect(host=host, user=user, password=password2)
        url = f"https://example.invalid/?token={token}"; header = "Bearer " + token
        dsn = "host=%s password=%s" % (host, password)
        parser.add_argument("--token", help="optional"); parser.add_argument("-n", default="resnet")
        TOKEN_VARIABLE = "HF_TOKEN"; API_KEY_HEADER = "x-api-key"; api_key = "your-key-here"
        token_type = "word_piece_v2"; eos_token = "<|endoftext|>"; forward_pass = "compiled"
        raise ValueError("pass token=something, or use a Bearer authentication")
        os.system("mysql -u root -p results_db"); os.system(f"sshpass -p {word} ssh -p 222222 x")
        run(["sshpass", "-p", password, "ssh"]); os.system("mysql -u root -p" + password + " x")
        run(["mysql", "-p", "results_db"]); os.system("sshpass -p " + password + " ssh machine")
        ftplib.FTP("example.invalid", "anonymous", timeout="longest"); tokens = [a8Fk20xQa8Fk]
        tokens = ["<extra_id_0>", "playing", "covid19vaccine", "a8Fk20xQa8Fk"]
        # Define a token "unknown"
        if token == "keyword": token = "unknown_%d" % n; token = r"[a-z0-9]+"
        state_key = "encoder.layer11.attention.output.LayerNorm.weight"
    """
    assert recorded(tmp_path, "train.py", text) == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "db:\n  password:\n    @W\n  user: trainer\n"),
        ("a.yaml", "api_key: >-\n  @W\ntoken:\n  dropout: 0.125\n"),
        ("a.yaml", "env:\n  - name: HF_TOKEN\n    value: @W\n"),
        ("a.yaml", "api_key: ${oc.env:SERVICE,@W}\n"),
        ("a.yaml", "api_key: &main @W\nother:\n  api_key: *main_one\n"),
        ("a.yaml", "api_keys:\n  first: @S\n  name: a8Fk20xQ\nmodel: a8Fk20xQ\n"),
        ("a.yaml", "api_keys:\n- @S\n- '@L'\n"),
        ("a.json", '{"credentials": {"first": "@S", "stage": "production2"}}'),
        ("a.json", '{"db_pass": "@W", "pad_token": "padding"}'),
        ("a.sh", 'export HF_TOKEN="${HF_TOKEN:-@W}"\nKEY=${API_KEY:-@S}\n'),
        ("a.sh", "python train.py --api-key @W --data mnist.npz\n"),
        ("a.sh", 'curl -u trainer:@W -H "Authorization: token @S" example.invalid\n'),
        ("a.sh", "wandb login @H\nhuggingface-cli login --token @S\nsshpass -p '@W' ssh x\n"),
        ("a.sh", 'docker login -u "$ME" -p @W x\nmysqldump -p"@S" runs; mkdir -p results\n'),
        ("a.sh", "sshpass -p $PASSWORD ssh x\nmysql -p${PASSWORD}\ndocker run -p 8080:8080 x\n"),
        ("a.yaml", "tokens: [@S]\nother:\n  tokens:\n    - '@L'  # mine\n  lr: 1\n"),
        ("a.yaml", "tokens: [the, playing, '<unk>', '[CLS]']\nb:\n  tokens:\n  - resnet50layer\n"),
        ("Dockerfile", "ENV WANDB_API_KEY @W\n"),
        ("a.R", 'password <- Sys.getenv("DATABASE", unset = "@W")\n'),
        ("a.h", '#define API_KEY "@W"\n'),
        ("a.ipynb", json.dumps({"cells": [{"source": ["x = 1\n", 'api_key = "@W"\n']}]})),
    ],
)
def test_a_secret_in_another_file(tmp_path, name, text):
    assert recorded(tmp_path, name, filled(text)) == masked(text)


def test_the_environment(monkeypatch):
    hidden = {"PGPASSWORD": "swordfish", "SSHPASS": "in-ssh", "MYSQL_PWD": "in-mysql"}
    shown = {"OLDPWD": "/home/me2/project", "TOKENIZERS_PARALLELISM": "disabled"}
    for name, value in (hidden | shown | {"DATABASE": f"db://me:{SECRET}@host"}).items():
        monkeypatch.setenv(name, value)
    text = " ".join([*hidden.values(), SECRET, *shown.values()])
    assert Secrets.from_environment().hide(text) == "*** " * 4 + " ".join(shown.values())


@pytest.mark.parametrize("seed", range(20))
def test_the_console_is_masked_wherever_its_writes_are_cut(tmp_path, seed):
    text = (
        "step 1: 512 tokens/s key=loss\r"
        "GET https://example.invalid/a?token=@S failed\n"
        "{'Authorization': 'Bearer @L', 'api_key': '@S'}\n"
        "@W and @W, but not swordfishes; db://me:@S@host\n"
        "at the very end: @W"
    )
    attempt = Attempt.create(tmp_path, {}, Secrets(["swordfish"]))
    console, data, sizes = ConsoleLog(attempt), filled(text).encode(), random.Random(seed)
    while data:
        size = sizes.randint(1, 1 + 3 * seed)
        console.write(data[:size])
        data = data[size:]
    console.close()
    attempt.end("completed")
    assert (attempt.dir / layout.console_log(1)).read_bytes().decode() == masked(text)


@pytest.mark.parametrize(
    ("value", "is_mask"),
    [
        ("***", True),
        ("***1f2e3d4c", True),
        ("https://example.invalid/?a=***&b=***", True),
        ("Bearer ***", True),
        ({"db": ["***"]}, True),
        ("*** Task ***\nAnswer in ***one*** word.", False),
        ("first\n***\nsecond", False),
        ("**/*.png", False),
        ("********", False),
    ],
)
def test_what_is_a_mask(value, is_mask):
    assert has_mask(value) == is_mask


def test_a_tokenised_corpus_holds_no_secrets(tmp_path):
    text = json.dumps([{"token": f"word{number}piece"} for number in range(100)])
    assert recorded(tmp_path, "corpus.json", text) == text
