import csv
import gzip
import io
import re
import shutil
from pathlib import Path

import onnx
import pytest

import ncet_dsl as nd
from ncet_import.cli.tables import instances
from ncet_import.cli.tables.instances import read_instances
from tests.support.fuzzing import damaged, seeds

TABLE = "net.ncet,safe.vnnlib,30\nnet.ncet,unsafe.vnnlib,7.5\n"
RUN = "verify instances.csv -o results.csv --json"


@pytest.fixture(autouse=True)
def table(graph):
    path = Path("instances.csv")
    path.write_text(TABLE)
    return path


def results():
    with open("results.csv", newline="") as file:
        return [(row["property"], row["result"]) for row in csv.DictReader(file)]


BOTH = [("safe.vnnlib", "unsat"), ("unsafe.vnnlib", "sat")]


def test_a_table_is_run_once_and_then_resumed(cli):
    ran = cli(RUN)
    assert ran.code == 1 and results() == BOTH
    rows = [(row["status"], row["time_limit"]) for row in ran.data["instances"]]
    assert rows == [("holds", 30), ("violated", 7.5)]
    again = cli(RUN)
    assert again.data == ran.data | {"resumed": 2} and again.code == 1 and results() == BOTH


def test_a_run_resumes_wherever_its_file_was_cut(cli):
    cli(RUN)
    whole = Path("results.csv").read_bytes()
    for length in [*range(0, len(whole), 23), len(whole) - 1]:
        Path("results.csv").write_bytes(whole[:length])
        complete = max(whole[: length + 1].count(b"\n") - 1, 0)  # a row needs no line end
        assert cli(RUN).data["resumed"] == complete and results() == BOTH


def test_results_are_written_as_they_come(cli, monkeypatch):
    verify = nd.verify

    def interrupted_at_the_second(*arguments, **options):
        if results():
            raise KeyboardInterrupt
        return verify(*arguments, **options)

    monkeypatch.setattr(nd, "verify", interrupted_at_the_second)
    assert cli(RUN).code == 130 and results() == BOTH[:1]


def test_a_changed_file_does_not_keep_its_verdict(cli):
    cli(RUN)
    shutil.copy("unsafe.vnnlib", "safe.vnnlib")
    data = cli(RUN).data
    assert data["resumed"] == 1 and data["counts"]["violated"] == 2


def test_changed_external_data_does_not_keep_its_verdict(cli, table):
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load("net.onnx"), "net.onnx", **external)
    table.write_text("net.onnx,unsafe.vnnlib")
    assert cli(RUN).code == 1
    Path("weights").write_bytes(bytes(Path("weights").stat().st_size))
    assert cli(RUN).code == 0


def test_a_search_that_breaks_is_unknown_and_is_tried_again(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(nd, "verify", lambda *_, **__: 1 / 0)
        ran = cli(RUN)
    assert ran.code == 3 and "ZeroDivisionError" in ran.data["instances"][0]["reason"]
    assert cli(RUN).code == 1 and results()[2:] == BOTH


def test_a_timeout_is_run_again_only_with_more_time(cli):
    assert cli(f"{RUN} --time-limit 0").code == 3
    assert cli(f"{RUN} --time-limit 0").data["resumed"] == 2
    assert cli(RUN).data["resumed"] == 0 and results()[2:] == BOTH


def test_a_bad_instance_does_not_stop_the_rest_and_is_tried_again(cli, table):
    table.write_text(f"net.ncet,=new.vnnlib\n{TABLE}{TABLE}")
    ran = cli("verify instances.csv -o results.csv")
    assert ran.code == 2 and "holds: 2, unknown: 0, violated: 2, error: 1" in ran.out
    assert results() == [("'=new.vnnlib", "error"), *BOTH] and "No such file" in ran.out
    Path("=new.vnnlib.gz").write_bytes(gzip.compress(Path("safe.vnnlib").read_bytes()))
    assert cli(RUN).data["counts"] == {"holds": 3, "unknown": 0, "violated": 2, "error": 0}


def test_paths_are_relative_to_the_table_and_counterexamples_are_kept(cli):
    Path("sub").mkdir()
    shutil.copy("net.onnx", "sub/réseau, 1.onnx")
    Path("sub/t.csv").write_bytes('"réseau, 1.onnx",..\\unsafe.vnnlib\n'.encode())
    assert cli("verify sub/t.csv -o results.csv").code == 1
    assert cli("verify sub/t.csv -o results.csv --counterexamples found").code == 1
    (file,) = Path("found").iterdir()
    assert file.read_text().startswith("sat\n((X_0 ")


@pytest.mark.parametrize("content", ["my notes", "my notes\nmore"])
def test_another_file_is_never_cut_or_appended_to(cli, content):
    Path("results.csv").write_text(content)
    assert "not a file of results" in cli(RUN).err
    assert Path("results.csv").read_text() == content


def test_workers(cli):
    assert cli(f"{RUN} --workers 2").code == 1 and sorted(results()) == BOTH


def test_a_device_is_checked_before_any_instance_runs(cli):
    ran = cli(f"{RUN} --device cuda:99")
    assert ran.code == 2 and ran.err.count("CUDA device") == 1
    assert cli(f"{RUN} --device cpu").code == 1 and sorted(results()) == BOTH


def test_a_dask_scheduler(cli):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        option = f"--scheduler {cluster.scheduler_address}"
        assert cli(f"{RUN} {option}").code == 1 and sorted(results()) == BOTH
        assert cli(f"verify net.ncet safe.vnnlib {option}").code == 0
        assert any(cluster.scheduler.task_prefixes)


def rows_of(table, content):
    table.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.network, row.property, row.time_limit) for row in read_instances(table)]


@pytest.mark.parametrize(
    "content",
    [
        TABLE.replace("\n", "\r\n"),
        TABLE.encode("utf-8-sig"),
        TABLE.encode("utf-16"),
        TABLE.replace("\n", "\n\n,,\n"),
        TABLE.replace(",", " , ").rstrip(),
        TABLE.replace(",", "\t"),
        "sep=;\n" + TABLE.replace(",", ";").replace("7.5", "7,5"),
        f"My benchmark\n\nonnx,vnnlib,Timeout (s)\n# net.ncet,old.vnnlib,1\n{TABLE}",
        f"Benchmark,December\n{TABLE}",
        'time_limit,spec,net\n30,"safe.vnnlib","net.ncet"\n7.5,unsafe.vnnlib,net.ncet',
        "#,a,b,expected,timeout\n1,net.ncet,safe.vnnlib,0,30\n2,net.ncet,unsafe.vnnlib,1,7.5",
    ],
)
def test_tables_as_people_save_them(table, content):
    expected = [("net.ncet", "safe.vnnlib", 30), ("net.ncet", "unsafe.vnnlib", 7.5)]
    assert rows_of(table, content) == expected


def test_a_column_with_another_heading_is_not_the_time_limit(table):
    assert rows_of(table, "onnx,vnnlib,expected\na.onnx,p.vnnlib,1") == [("a.onnx", "p.vnnlib", 60)]


@pytest.mark.parametrize(
    "content",
    [
        *(f"onnx,vnnlib,{name}\nROW,300" for name in ("max_time", "time_s", "TimeLimit [sec]")),
        "0,1,2\nROW,300",
        ",0,1,2\n0,ROW,300",
        '"","V1","V2","V3"\n"1",ROW,300',
        "Column1,Column2,Column3\nROW,300",
        "onnx,vnnlib,time_taken,timeout\nROW,12,300",
        "onnx,vnnlib,timeout\n,,(s)\nROW,300",
    ],
)
def test_the_time_limit_is_found_under_other_headings(table, content):
    assert rows_of(table, content.replace("ROW", "a.onnx,p.vnnlib"))[0][2] == 300


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("onnx,vnnlib,timeout_ms\nROW,300", "'timeout_ms' is not in seconds"),
        ("onnx,vnnlib,timeout (min)\nROW,5", "'timeout (min)' is not in seconds"),
        ("onnx,vnnlib,TimeoutHours\nROW,5", "'TimeoutHours' is not in seconds"),
        ("onnx,vnnlib,minutes\nROW,5", "'minutes' is not in seconds"),
        ("# onnx,vnnlib,timeout_ms\nROW,300", "'timeout_ms' is not in seconds"),
        ("onnx,vnnlib,timeout\n,,ms\nROW,300", "'timeout ms' is not in seconds"),
        ("onnx,vnnlib,time,timeout\nROW,12,300", "'time' and the column 'timeout'"),
        ("onnx,vnnlib,timeout,timeout\nROW,12,300", "'timeout' and the column 'timeout'"),
        ("onnx,vnnlib,timeout (ticks)\nROW,300", "'timeout (ticks)' may or may not"),
        ("onnx,vnnlib,expected,Zeit\nROW,sat,300", "'Zeit' may or may not"),
        ("300,ROW", "column 1 may or may not"),
        ("onnx,vnnlib,timeout\nROW,1,200", ":2: the row has more cells"),
        ("ROW,300\n,ROW,300", ":2: the files are in other columns"),
    ],
)
def test_a_doubtful_time_column_is_named_unless_the_option_replaces_it(
    cli, table, content, message
):
    table.write_text(content.replace("ROW", "net.ncet,safe.vnnlib"))
    ran = cli(RUN)
    assert ran.code == 2 and message in ran.err and not Path("results.csv").exists()
    assert cli(f"{RUN} --time-limit 20").code == 0


def test_an_empty_time_cell_gets_the_default_and_a_warning(table):
    with pytest.warns(UserWarning, match=":3: column 3 is empty.*60 s"):
        assert rows_of(table, f"{TABLE}a.onnx,p.vnnlib")[2][2] == 60


def saved_again(encoding="utf-8", end=None, edit=lambda rows: rows, **dialect):
    """Write results.csv as a spreadsheet would, and give its bytes."""
    with open("results.csv", newline="") as file:
        rows = edit(list(csv.reader(file)))
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    Path("results.csv").write_bytes(text.getvalue()[:end].encode(encoding))
    return Path("results.csv").read_bytes()


def decimal_commas(rows):
    return [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


@pytest.mark.parametrize(
    "form",
    [
        {"encoding": "utf-8-sig", "end": -2},
        {"quoting": csv.QUOTE_ALL, "lineterminator": "\r"},
        {"delimiter": ";", "edit": decimal_commas},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"encoding": "cp1252", "edit": lambda rows: [["é", *row[::-1], ""] for row in rows]},
        {"edit": lambda rows: [["My results"], [], rows[0], *rows[:0:-1], ["Total"], ["", ""]]},
    ],
)
def test_results_that_a_spreadsheet_saved_again_resume_and_grow(cli, table, form):
    table.write_text(f"{TABLE}net.onnx,safe.vnnlib,0\n")
    first = cli(RUN).data
    before = saved_again(**form)
    assert cli(RUN).data == first | {"resumed": 3}
    table.write_text(f"{TABLE}net.onnx,safe.vnnlib,9.5\n")
    assert cli(RUN).data["resumed"] == 2
    assert Path("results.csv").read_bytes().startswith(before)
    last = cli(RUN).data
    assert last["resumed"] == 3 and last["instances"][2]["time_limit"] == 9.5


def test_sorting_the_results_does_not_bring_back_an_older_one(cli):
    cli(f"{RUN} --time-limit 0")
    cli(RUN)
    saved_again(edit=lambda rows: [rows[0], *rows[:0:-1]])
    assert cli(RUN).data["resumed"] == 2


def test_results_of_the_first_release_resume(cli, table):
    shutil.copy(Path(__file__).parents[1] / "readers/data/version_1.ncet", "old.ncet")
    Path("old.vnnlib").write_bytes(b"; only its hash is read\n")
    table.write_text("old.ncet,old.vnnlib,30\n")
    Path("results.csv").write_text(
        "network,property,result,seconds,time_limit,stage,reason,fingerprint\n"
        "old.ncet,old.vnnlib,unsat,0.25,30.0,crown,,h2e29928fd5424c638355\n"
    )
    ran = cli(RUN)
    assert (ran.code, ran.data["resumed"]) == (0, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row is like"),
        (f"{TABLE}net.ncet,30", ":3: expected a network"),
        (f"net.ncet,safe.txt,30\n{TABLE}", ":1: expected a network"),
        (f'{TABLE}"net.ncet,safe.vnnlib\n{TABLE}', ":3: a quote is not closed"),
        (f"{TABLE}a.onnx,p.vnnlib,soon", ":3: the time limit 'soon'"),
        (f"{TABLE}a.onnx,p.vnnlib,-1", ":3: the time limit '-1'"),
        ("a.onnx;p.vnnlib;1,200", ":1: .*ambiguous"),
        ("a.onnx;p.vnnlib;1.200", ":1: .*ambiguous"),
        ("é.onnx,p.vnnlib".encode("cp1252"), ":1: .*Save the table as UTF-8"),
        (TABLE + "x" * 200_000, ":3: field larger"),
        (gzip.compress(b" " * (instances.MAX_TABLE_BYTES + 1)), "limit of 16 MiB"),
        (TABLE + "\n" * 300_000, "limit of 200,000 lines"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_tables_name_the_line_and_the_cause(table, content, message):
    with pytest.raises(nd.FormatError, match=f"instances.csv.*{message}"):
        rows_of(table, content)


@pytest.mark.filterwarnings("ignore:.*is empty")
def test_damaged_tables_lose_no_row_silently(table):
    accepted = 0
    for rng in seeds(600):
        text = damaged(rng, f"onnx,vnnlib,timeout\n{TABLE * 2}", [*'",;\t\n\r \0-e9é', "1e999"])
        try:
            rows = rows_of(table, text)
        except nd.FormatError:
            continue
        accepted += 1
        assert len(rows) >= sum(line in TABLE.split() for line in text.split("\n"))
        assert all(seconds >= 0 for *_, seconds in rows)
    assert accepted > 50
