"""trialrun's search for secrets beside the scanning libraries: time, misses and false alarms.

    python benchmarks/secret_scanners.py PYTHON FOLDER...

PYTHON has detect-secrets and credsweeper. Each FOLDER is a project that holds no secret.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MADE_UP = "Vb72mQx90Lkw"
LEAKS = [
    f'api_key = "{MADE_UP}"',
    f'API_KEY_PROD = "{MADE_UP}"',
    f'db_pass = "{MADE_UP}"',
    f'hf_token = "{MADE_UP}"',
    f'token = os.environ.get("HF_TOKEN") or "{MADE_UP}"',
    f'key = os.getenv("COMET_API_KEY", "{MADE_UP}")',
    f'parser.add_argument("--password", default="{MADE_UP}")',
    f'headers = {{"Authorization": "Bearer {MADE_UP}"}}',
    f'dsn = "host=db user=me password={MADE_UP}"',
    f'db = "postgresql://me:{MADE_UP}@db/runs"',
    f'url = "https://data.invalid/a.csv?token={MADE_UP}"',
    f'login("hf_{MADE_UP * 3}")',
]

Scanner = Callable[[Path], set[str]]


def trialrun() -> Scanner:
    from trialrun._store.masking.search import in_file

    return lambda path: set(in_file(path.read_text(errors="replace"), code=True))


def detect_secrets() -> Scanner:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.core.scan import scan_file
    from detect_secrets.settings import get_settings

    plugins = get_mapping_from_secret_type_to_class().values()
    get_settings().configure_plugins([{"name": plugin.__name__} for plugin in plugins])
    return lambda path: {found.secret_value for found in scan_file(str(path))}


def credsweeper() -> Scanner:
    from credsweeper import CredSweeper, TextContentProvider

    sweeper = CredSweeper(ml_threshold=0)  # its rules alone, without its neural network

    def scan(path: Path) -> set[str]:
        found = sweeper.file_scan(TextContentProvider(path))
        return {line.value for each in found for line in each.line_data_list}

    return scan


SCANNERS = {"trialrun": trialrun, "detect-secrets": detect_secrets, "credsweeper": credsweeper}


def measure(name: str, folders: list[str]) -> dict[str, object]:
    """Times are of the CPU. Starting includes the first file, for which rules are compiled."""
    if name == "trialrun":
        import trialrun._store  # noqa: F401  (every run has loaded it by then)
    with tempfile.TemporaryDirectory() as folder:
        samples = [Path(folder, f"train_{number}.py") for number in range(len(LEAKS))]
        for sample, line in zip(samples, LEAKS, strict=True):
            sample.write_text(line + "\n")
        began = time.process_time()
        scan = SCANNERS[name]()
        scan(samples[0])
        start = time.process_time() - began
        found = sum(any(MADE_UP in value for value in scan(sample)) for sample in samples)
    files = [path for folder in folders for path in Path(folder).rglob("*.py")]
    began = time.process_time()
    alarms = {value for path in files for value in scan(path)}
    megabytes = sum(path.stat().st_size for path in files) / 1e6
    return {
        "start, ms": round(1000 * start),
        "ms per MB": round(1000 * (time.process_time() - began) / megabytes),
        "MB": round(megabytes, 1),
        f"found of {len(LEAKS)}": found,
        "false alarms": len(alarms),
    }


def main(first: str, *folders: str) -> None:
    if first in SCANNERS:
        print(first, json.dumps(measure(first, list(folders))))
        return
    for name in SCANNERS:
        python = sys.executable if name == "trialrun" else first
        subprocess.run([python, __file__, name, *folders], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
