"""What a job's children are told through the environment."""

from __future__ import annotations

import json
import os
import sys
from typing import NamedTuple

from trialrun._capture.flags.edits import FOLDER
from trialrun._exec.job_spec import JobSpec
from trialrun._exec.targets.target import ScriptTarget
from trialrun._run.channel import ADDRESS

VARIABLE = "TRIALRUN_JOB"


class JobFacts(NamedTuple):
    """What a child knows before it has joined the job. It is passed in the environment."""

    link: str  # the supervisor's socket
    edits: str
    tree: str
    leader: int  # the process that records the run
    prefix: str  # its Python environment
    script: str  # by its real path; empty if the job runs none
    module: str
    arguments: list[str]
    has_values: bool  # flags were given, or a search gives them
    has_options: bool  # and a parser may take some of them

    @classmethod
    def of(cls, spec: JobSpec, has_values: bool, leader: int) -> JobFacts:
        link = os.environ[ADDRESS]
        tree = spec.tree
        target = spec.target
        edits = f"{os.path.dirname(link)}/{FOLDER}"
        facts = cls(link, edits, tree, leader, sys.prefix, "", "", [], has_values, False)
        if not (isinstance(target, ScriptTarget) and target.kind == "script"):
            return facts
        return facts._replace(
            script=os.path.realpath(target.path).removeprefix(tree),
            module=target.module or "",
            arguments=list(target.arguments),
            has_options=bool(has_values and target.flags and target.flags.parser),
        )

    @classmethod
    def inherited(cls) -> JobFacts:
        return cls(**json.loads(os.environ[VARIABLE]))
