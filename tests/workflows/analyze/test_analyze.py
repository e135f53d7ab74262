import json
import random
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from partywall import InputError
from partywall.workflows.analyze.table import MAX_ROWS, Timing, parse_timings
from partywall.workflows.analyze.verdict import judge_timings
from tests.support.processes import run_partywall

HEADER = "sent_at,condition,client_seconds,server_seconds"
START = 1_725_591_807


def recording(gain, *, rows=200, labels=None):
    rng = random.Random(0)
    labels = labels or rng.sample([True, False] * (rows // 2), rows)
    return [Timing(primed, {"client": round(rng.uniform(1, 1.3) - gain * primed, 3)}) for primed in labels]


def with_gaps(lacks_time):
    return [Timing(t.primed, {}) if lacks_time(row, t.primed) else t for row, t in enumerate(recording(0))]


def as_csv(timings, header=HEADER, row="{at},{condition},{seconds},"):
    def line(number, timing):
        at, seconds = START + 3600 * number, timing.seconds["client"]
        fields = {"at": at, "date": datetime.fromtimestamp(at, UTC), "seconds": seconds, "ms": round(seconds * 1000)}
        return row.format(
            condition="primed" if timing.primed else "fresh", comma=str(seconds).replace(".", ","), **fields
        )

    return "\n".join([header, *(line(number, timing) for number, timing in enumerate(timings))]) + "\n"


@pytest.mark.parametrize(
    ("timings", "verdict"),
    [
        (recording(0.5), "leak"),
        (recording(0), "no_signal"),
        (recording(-0.5), "no_signal"),
        (recording(0.5, labels=[True] * 100 + [False] * 100), "inconclusive"),
        (recording(0.5, labels=[True, False] * 100), "inconclusive"),
        (recording(0, labels=[True] * 100), "inconclusive"),
        (recording(0.5, rows=20), "inconclusive"),
        (recording(0.5, rows=2), "inconclusive"),
        ([Timing(timing.primed, {"client": 1}) for timing in recording(0)], "inconclusive"),
        ([Timing(timing.primed, {}) for timing in recording(0)], "inconclusive"),
        (with_gaps(lambda row, primed: row % 5 == 0), "no_signal"),
        (with_gaps(lambda row, primed: row % 3), "inconclusive"),
        (with_gaps(lambda row, primed: primed and row % 3 == 0), "inconclusive"),
        (recording(0, rows=460) + recording(0.5, rows=40), "inconclusive"),
    ],
)
def test_verdicts(timings, verdict):
    assert judge_timings(timings, 1e-6, name="t").verdict == verdict


def test_the_command_reports_the_rows_read_when_the_evidence_sufficed(tmp_path):
    (tmp_path / "t.csv").write_text(as_csv(recording(0.5)), encoding="utf-16")
    run = run_partywall("analyze", tmp_path / "t.csv", "--alpha", "1e-8", "--format", "json")
    (finding,) = json.loads(run.stdout)["findings"]
    assert (run.returncode, finding["verdict"]) == (1, "leak")
    assert 27 <= finding["samples"] <= 45
    assert finding["p_value"] <= 1e-8


CLEAN = recording(0.5, rows=40)


@pytest.mark.parametrize(
    "text",
    [
        as_csv(CLEAN),
        as_csv(CLEAN).replace("\n", "\n\n,,,\n"),
        "Timings, week 36\n\n" + as_csv(CLEAN).upper(),
        "sep=;\n" + as_csv(CLEAN, HEADER.replace(",", ";"), "{at};{condition};{comma};"),
        as_csv(CLEAN, row='"{at:,}", {condition} ,"{comma}",NA'),
        as_csv(CLEAN, "Sent At\tCondition\tClient (ms)", "{date:%Y-%m-%dT%H:%M:%SZ}\t{condition}\t{ms}"),
        as_csv(CLEAN, "note,client_ms,condition,sentAt", "x,{ms},{condition},{date:%d.%m.%Y %H:%M}"),
        as_csv(CLEAN, row="{date:%m/%d/%Y %I:%M %p},{condition},{seconds}"),
        as_csv(CLEAN, "condition,client_seconds", "{condition},{seconds}"),
        "\n".join([HEADER, *sorted(as_csv(CLEAN).splitlines()[1:], key=lambda line: line.split(",")[1])]),
    ],
    ids=range(10),
)
def test_files_as_people_save_them_read_alike(text):
    timings = parse_timings(text, source="t")
    assert [timing.primed for timing in timings] == [timing.primed for timing in CLEAN]
    assert [timing.seconds for timing in timings] == [pytest.approx(timing.seconds) for timing in CLEAN]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no trials"),
        ("condition,time\nfresh,1", "no client_seconds"),
        ("condition,client_time\nfresh,1", "has no unit"),
        ("condition,client_ms,client_seconds\nfresh,1,1", "two client columns"),
        (f"{HEADER}\n1,fresh,1\n2,warm,1", "line 3: the condition value 'warm' is neither"),
        (f"{HEADER}\n1,fresh,quick", "line 2: the client value 'quick' is not a number"),
        (f"{HEADER}\n1,fresh,-1", "negative"),
        (f"{HEADER}\n1,fresh,1e999", "out of range"),
        (f"{HEADER}\n1,5,fresh,1,5,0,5", "more values than columns"),
        (f"{HEADER}\n1,fresh,1\n,fresh,1", "order of the trials is unknown"),
        (f"{HEADER}\n01/02/2024,fresh,1\n02/01/2024,fresh,1\n01/02/2024,fresh,1", "day or its month first"),
        (HEADER + "\n1,fresh,1" * (MAX_ROWS + 1), "over the limit"),
    ],
    ids=range(13),
)
def test_bad_files_are_refused_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_timings(text, source="t")


@given(
    st.lists(
        st.lists(
            st.sampled_from(["1", "fresh", "", ".", "1,5", '"', "e5", "1/2/2024 x", "2024-13-01", "+"]), max_size=5
        )
    )
)
def test_any_rows_parse_or_are_refused(rows):
    try:
        timings = parse_timings("\n".join([HEADER, *map(",".join, rows)]), source="t")
    except InputError as error:
        assert error.remedy
    else:
        assert all(seconds >= 0 for timing in timings for seconds in timing.seconds.values())


def test_a_spreadsheets_error_in_the_first_column_is_no_comment():
    header = "client_seconds,condition\n# a note\n#1,fresh\n1,fresh\n"
    assert parse_timings(header + "#N/A,primed\n", source="t") == [Timing(False, {"client": 1}), Timing(True, {})]
    with pytest.raises(InputError, match="line 5: the client value '#DIV/0!'"):
        parse_timings(header + "#DIV/0!,primed\n", source="t")
