"""What a metric's name tells: its family, and how much it matters."""

import re
from collections.abc import Iterable

_PARTS = "train(?:ing)?|val(?:id(?:ation)?)?|dev|test|eval|batch"
_PART = re.compile(rf"^({_PARTS})[_/.-](?=.)|(?<=.)[_/.-]({_PARTS})$", re.IGNORECASE)


def family(name: str) -> tuple[str, str]:
    """`val_loss` and `loss/val` are the part `val` of the family `loss`."""
    match = _PART.search(name)
    if match:
        return _PART.sub("", name, count=1), (match[1] or match[2]).lower()
    return name, ""


def by_interest(metrics: Iterable[str]) -> list[str]:
    """Sort metrics: validation first and batches last, and within each group, losses first."""
    places = {"val": 0, "dev": 0, "eva": 1, "tes": 1, "bat": 3}
    return sorted(metrics, key=lambda n: (places.get(family(n)[1][:3], 2), "loss" not in n))
