"""trialrun's own messages."""

import logging

import pytest

import trialrun as tr


def log_badly():
    with tr.start() as run:
        for _ in range(3):
            run.log({"note": "sent hunter2hunter2"})


def test_a_warning_is_given_once_for_each_run_and_holds_no_secret(capsys, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    log_badly()
    log_badly()
    assert capsys.readouterr().err.count("but 'note' got 'sent ***'") == 2


@pytest.fixture
def standard():
    logger = logging.getLogger("trialrun")
    yield logger
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)


def test_the_standard_logger_gets_the_messages_and_sets_their_level(standard, capsys, caplog):
    standard.addHandler(caplog.handler)
    log_badly()
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "warning" in capsys.readouterr().err
    standard.setLevel(logging.ERROR)
    log_badly()
    assert len(caplog.records) == 1 and not capsys.readouterr().err
