"""The checks in `frameworks/` share one process, which keeps the frameworks out of this one."""

from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("frameworks")


@pytest.mark.parametrize(
    ("backend", "checks"),
    [("tensorflow", ""), ("jax", "on_jax_too")],
)
def test_with_the_real_frameworks(project, backend, checks):
    files = sorted(CHECKS.glob("check_*keras*.py" if checks else "check_*.py"))
    arguments = ["-m", "pytest", *files, "-q", "-k", checks, "--basetemp", project.dir / "checks"]
    project.python(*arguments, env={"KERAS_BACKEND": backend}, timeout=1200)
