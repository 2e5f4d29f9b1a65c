"""The checks in `frameworks/` share one process, which keeps Keras out of this one."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.full


def test_beside_keras_tuner_itself(project):
    checks = Path(__file__).with_name("check_keras_tuner.py")
    project.python("-m", "pytest", checks, "-q", "--basetemp", project.dir / "checks", timeout=1200)
