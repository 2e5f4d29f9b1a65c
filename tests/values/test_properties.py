"""What holds for any value, range, query, printed line and log."""

import math
import operator
import os
import tempfile
from contextlib import suppress

import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import trialrun as tr
from trialrun._capture.printed.reader import PrintedMetrics
from trialrun._flags.files.yaml_file import file_flags
from trialrun._flags.flag import Flag, FlagValue
from trialrun._flags.ranges import RangeSpec, read_spec
from trialrun._search.domains import Range
from trialrun._store.read import cursor
from trialrun._study.space.candidates import read_candidates
from trialrun._values.conversion import format_value, identity
from trialrun._values.expression import compile_expression

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
finite = st.floats(allow_nan=False, allow_infinity=False)
words = st.text(max_size=12).filter(lambda text: not {"'", '"'} <= set(text))
scalars = st.booleans() | st.integers(-(10**30), 10**30) | finite | words


def jumbles(*pieces):
    """Text made of a grammar's own pieces, which gets further into a parser than noise does."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


@seeded
@given(
    scalars | st.lists(scalars, max_size=4) | st.lists(st.lists(scalars, max_size=2), max_size=2)
)
def test_a_value_reads_back_as_it_is_spelt(value):
    flag = Flag.like("x", value)
    assume(flag.item != "float" or all(isinstance(each, float) for each in value))
    assert identity(flag.accept(FlagValue(format_value(value), "here", typed=False))) == identity(
        value
    )


@st.composite
def ranges(draw):
    integer, sampling = draw(st.booleans()), draw(st.sampled_from(["linear", "log", "reverse_log"]))
    least = 1 if sampling != "linear" else -1000
    low, width = draw(st.integers(least, 1000)), draw(st.integers(1, 10**6))
    step = draw(st.none() | st.integers(2, 50))
    if integer:
        return Range(low, low + width, step, sampling, True)
    scale = 10.0 ** draw(st.integers(-9, 3))
    step = step and (step * scale if sampling == "linear" else float(step))
    return Range(low * scale, (low + width) * scale, step, sampling)


@seeded
@given(ranges(), st.floats(0, 1), st.floats(0, 1))
def test_a_range_reads_back_and_maps_in_order_within_its_bounds(domain, one, other):
    flag = Flag("x", "int" if domain.integer else "float")
    assert read_spec("x", str(domain), "here").domain(flag) == domain
    low, high = (domain.from_unit(unit) for unit in sorted([one, other]))
    assert domain.low <= low <= high <= domain.high and low in domain
    again = domain.from_unit(domain.to_unit(low))
    assert math.isclose(again, low, rel_tol=1e-6, abs_tol=(domain.high - domain.low) * 1e-12)


@seeded
@given(
    jumbles(*"[](){},:'\"-. 019e", "..", ":log", "1e999", "nan", "inf", "none", "9" * 5000),
    st.sampled_from(["int", "float", "bool", "str", "list", "any"]),
)
def test_any_flag_text_is_read_or_refused(text, kind):
    flag = Flag("x", kind, 0)
    with suppress(tr.UsageError):
        value = flag.accept(FlagValue(text, "here", typed=False))
        assert kind in ("any", type(value).__name__)
    with suppress(tr.UsageError):
        if isinstance(spec := read_spec("x", text, "here"), RangeSpec):
            domain = spec.domain(flag)
            assert domain.from_unit(0.5) in domain


def binary(children, operators):
    def join(parts):
        (left, one), sign, (right, other) = parts
        return f"({left} {sign} {right})", lambda row: operators[sign](one(row), other(row))

    return st.tuples(children, st.sampled_from(list(operators)), children).map(join)


ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARISONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
LOGIC = {"and": operator.and_, "or": operator.or_}
names = st.sampled_from(["a", "val/loss", "b`c"])
terms = st.recursive(
    st.integers(-9, 9).map(lambda n: (str(n), lambda row: n))
    | names.map(lambda name: (f"`{name.replace('`', '``')}`", lambda row: row[name])),
    lambda children: binary(children, ARITHMETIC),
    max_leaves=4,
)
queries = st.recursive(
    binary(terms, COMPARISONS),
    lambda children: (
        binary(children, LOGIC) | children.map(lambda q: (f"not {q[0]}", lambda r: not q[1](r)))
    ),
    max_leaves=4,
)


def compiled(text):
    return compile_expression(text, lambda name: lambda row: row.get(name.text), "query")


@seeded
@given(queries, st.tuples(*[st.integers(-9, 9)] * 3))
def test_a_query_means_what_python_would(query, values):
    row = dict(zip(["a", "val/loss", "b`c"], values, strict=True))
    assert compiled(query[0])(row) is query[1](row)


@seeded
@given(jumbles(*"()[],`'\"<=-*/%. 01a", " not ", " in ", " or ", "min(", "1e999", "9" * 400, "²"))
def test_any_query_is_answered_or_refused(text):
    try:
        query = compiled(text)
    except tr.UsageError as error:
        assert "query" in str(error)
    else:
        for row in ({}, {"a": "text"}, {"a": [1]}, {"a": {"b": 1}}, {"a": 10**400}):
            assert isinstance(query(row), bool | int | float | str | list | dict | None)


def printed(text):
    found = []
    PrintedMetrics(lambda event: found.append(event[:3]), {}, ()).feed(text.encode() + b"\n")
    return found


@seeded
@given(
    st.dictionaries(st.sampled_from(["loss", "val_acc", "f1", "val/mse"]), finite, min_size=1),
    st.integers(1, 10**6),
    st.sampled_from([": ", "=", " = "]),
    st.sampled_from([", ", " - ", " | ", "\t"]),
)
def test_printed_pairs_read_back(values, epoch, sign, gap):
    pairs = [f"{name}{sign}{value!r}" for name, value in values.items()]
    assert printed(gap.join([f"Epoch {epoch}/{epoch + 1}", *pairs])) == [(values, epoch, epoch)]


@seeded
@given(jumbles(*'{}":=,./% 01-', "loss", "epoch", "step", "nan", "1e999", "9" * 400, "²", "\x1b["))
def test_any_printed_line_gives_only_numbers(text):
    for line in (text, f'{{"step": {text}, "loss": 1}}'):
        for values, step, _ in printed(line):
            assert {type(each) for each in (*values.values(), step)} <= {int, float}


@seeded
@given(jumbles(*"\n\t:-[]{},;\"' ax1", "&a ", "*a", "<<", "!!", "default", "inherits", "\ufeff"))
def test_any_flags_file_or_table_is_read_or_refused(text):
    with open("given", "w", encoding="utf-8") as file:
        file.write(text)
    with suppress(tr.UsageError):
        assert all(isinstance(name, str) for name in file_flags("given", None, []))
    with suppress(tr.UsageError):
        assert read_candidates("given", "candidates")


logged = st.tuples(
    st.dictionaries(st.sampled_from(["a", "$float", 'é"\n}']) | words, st.floats(), max_size=3),
    st.none() | st.integers(0, 10**9),
    st.none() | st.sampled_from([0, 1, "x"]),
)


@settings(seeded, max_examples=seeded.max_examples // 2)
@given(st.lists(logged, max_size=25), st.dictionaries(words, scalars | st.floats(), max_size=3))
def test_the_log_reads_back(monkeypatch, calls, flags):
    monkeypatch.setattr(cursor, "BLOCK_BYTES", 150)
    expected, lasts = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        with tr.start(flags={"all": [flags]}, dir=folder) as run:
            for values, step, fold in calls:
                if step is not None and fold is not None:  # or it would begin a repeat
                    step += max(lasts.values(), default=0) + 1
                run.log(values, step, fold=fold)
                for name, value in values.items():
                    lasts[name, fold] = lasts.get((name, fold), 0) + 1 if step is None else step
                    expected.setdefault(name, []).append((value, lasts[name, fold], fold))
        record = tr.get(dir=folder)
        assert identity(record.flags) == identity({"all": [flags]})
        assert record.metrics.keys() == expected.keys()
        for name, points in expected.items():
            history, columns = record.history(name), list(zip(*points, strict=True))
            np.testing.assert_array_equal(history.values, columns[0])
            assert [tuple(history.steps), tuple(history.folds)] == columns[1:]
            values, steps, _ = columns
            lasts = values[-1:] if list(steps) == sorted(steps) else values  # one may arrive late
            assert identity(record.metrics[name]) in map(identity, lasts)
