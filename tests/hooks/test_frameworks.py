"""The `check_*` files share one process, which keeps the frameworks out of this one."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.full

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("backend", "checks"),
    [("tensorflow", ""), ("jax", "on_jax_too")],
)
def test_with_the_real_frameworks(project, backend, checks):
    files = sorted(TESTS.glob("hooks/check_keras.py" if checks else "hooks/check_*.py"))
    files += [] if checks else [TESTS / "tabular/check_learner.py"]
    arguments = ["-m", "pytest", *files, "-q", "-k", checks, "--basetemp", project.dir / "checks"]
    project.python(*arguments, env={"KERAS_BACKEND": backend}, timeout=1200)
