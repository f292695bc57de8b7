"""ncu's CSV. The real ncu prints the pages, and the report that it printed them from holds the expected values."""

import csv
import gzip
import io
import re
from functools import cache

import pytest
from gpuwhy.errors import GpuwhyError
from gpuwhy.formats.ncu import any_profile
from gpuwhy.toolchain import process, tools
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

DURATION = "gpu__time_duration.sum"
RAW = "--page raw"
BASE = "--page raw --print-units base"
ALL = "--print-details all"
SAME_PROFILE = ("raw-c", "raw-en", "raw-de", "details-fr")


@pytest.fixture(scope="module")
def report(ncu_sample):
    return ncu_sample.parents[1] / "sharedBankConflicts/transposeCoalesced.ncu-rep"


@pytest.fixture(scope="module")
def truth(report):
    return any_profile.read(report)[0]


@pytest.fixture(scope="module")
def page(report):
    @cache
    def printed(options="", form="--csv"):
        argv = [str(tools.find("ncu").path), "--import", str(report), *form.split(), *options.split()]
        return process.run(["env", "LC_ALL=C", *argv]).stdout.decode()

    return printed


@pytest.fixture
def read(tmp_path):
    def launches(content):
        (tmp_path / "saved").write_bytes(content if isinstance(content, bytes) else content.encode())
        return any_profile.read(tmp_path / "saved")

    return launches


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def text_of(rows, **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows(rows)
    return stream.getvalue()


def details(*metrics):
    header = ["ID", "Process ID", "Kernel Name", "Section Name", "Metric Name", "Metric Unit", "Metric Value"]
    rows = [["0", "7", "f(int)", "Command line profiler metrics", *metric] for metric in metrics]
    return text_of([header, *rows], quoting=csv.QUOTE_ALL)


def assert_agrees(launch, truth):
    """To the two decimals that ncu prints, of a value scaled to at least 1."""
    assert launch.name == truth.name and DURATION in launch.metrics
    for name, value in launch.metrics.items():
        assert value == pytest.approx(truth.metrics[name], rel=0.005, abs=0.0051), name


@pytest.mark.parametrize(
    ("options", "least"),
    [
        (RAW, 780),
        (BASE, 780),
        (f"{RAW} --print-metric-instances details", 780),
        ("", 60),
        ("--print-metric-name name --print-kernel-base mangled", 60),
        (ALL, 150),
        (f"{ALL} --print-metric-name label-name --print-kernel-base function", 200),
    ],
)
def test_each_page_agrees_with_its_report(page, read, truth, options, least):
    (launch,) = read(page(options))
    assert_agrees(launch, truth)
    assert len(launch.metrics) >= least
    for name, parts in launch.instances.items():
        assert parts == pytest.approx(truth.instances[name])
    assert ("sass__inst_executed_per_opcode" in launch.instances) == ("instances" in options)


def test_a_label_gives_the_name_that_ncu_prints_beside_it(page, read):
    by_label = read(page(ALL))[0].metrics
    assert by_label.items() <= read(page(f"{ALL} --print-metric-name label-name"))[0].metrics.items()
    assert by_label["smsp__average_warps_issue_stalled_mio_throttle_per_issue_active.ratio"] > 1


def test_rule_columns_give_the_reports_advice(page, read, truth):
    def table(launch):
        return sorted((advice.rule, advice.scope or "", round(advice.saving or 0, 3)) for advice in launch.advice)

    assert table(read(page())[0]) == table(truth)
    # Only a rule's text tells the excess, so that is all that a page loses with its rule columns.
    told = {name: truth.metrics[name] for name in ("memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal")}
    assert read(text_of(row[:15] for row in rows_of(page())))[0].metrics | told == read(page())[0].metrics


def test_a_kilobyte_is_a_thousand_bytes(page, read):
    assert '"65.536000"' in page(RAW)
    assert read(page(RAW))[0].metrics["launch__shared_mem_config_size"] == 65536


@pytest.mark.parametrize(
    ("group", "mark", "indian"),
    [(group, ",", False) for group in ("", ".", " ", "\u00a0", "\u202f")]
    + [(group, ".", False) for group in (",", "'", "\u2019")]
    + [(",", ".", True)],
)
def test_every_locale_gives_the_same_values(page, read, group, mark, indian):
    def local(cell):
        if not (parts := re.fullmatch(r"(\d+)(?:\.(\d\d))?", cell)):
            return cell
        whole = re.sub(r"(?<=\d)(?=(\d\d)*\d{3}$)" if indian else r"(?<=\d)(?=(\d{3})+$)", group, parts[1])
        return whole + (mark + parts[2] if parts[2] else "")

    for options in (RAW, "--print-units base"):
        assert read(text_of(row[:11] + list(map(local, row[11:])) for row in rows_of(page(options)))) == read(
            page(options)
        )


@pytest.mark.parametrize("options", [RAW, ""])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text_of(rows_of(text), delimiter=";").encode("utf-8-sig"),
        lambda text: text_of(rows_of(text), delimiter="\t").encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16-be"),
        lambda text: text.rstrip(),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.replace('\n"0"', '\nworking... "0"'),
        lambda text: b'[Demo] 5" disk \xff\n==PROF== Connected to process 1\nno newline' + text.encode() + b"1,2,3\n",
        lambda text: text.replace("\n", '\n==PROF== Profiling "f": 0%\nloss, "0.5\n\n'),
        lambda text: "epoch 1, loss 0.5\n" * 9999 + text,
        lambda text: text_of(row[::-1] for row in rows_of(text) if len(row) > 99) or text,
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(page, read, options, save):
    assert read(save(page(options))) == read(page(options))


@pytest.mark.parametrize("transposed", [False, True])
def test_gui_exports_have_units_in_brackets_and_counts_in_braces(page, read, transposed):
    titles, units, values = rows_of(page(RAW))
    titles = [f"{title} [{unit}]" if unit else title for title, unit in zip(titles, units, strict=True)]
    titles[titles.index("Kernel Name")] = "Demangled Name"
    values = [f"{value} {{45}}" if "pcsamp" in title else value for title, value in zip(titles, values, strict=True)]
    rows = [titles, values, ["1", *values[1:]]]
    assert read(text_of(zip(*rows, strict=True) if transposed else rows).encode("utf-8-sig")) == read(page(RAW)) * 2


def test_a_raw_page_turned_round_keeps_its_units(page, read):
    assert read(text_of(zip(*rows_of(page(RAW)), strict=True))) == read(page(RAW))


def test_without_its_row_of_units_a_raw_page_is_read_only_if_unscaled(page, read):
    assert read(text_of(rows_of(page(BASE))[::2])) == read(page(BASE))
    with pytest.raises(GpuwhyError, match="is scaled, and has no unit"):
        read(text_of(rows_of(page(RAW))[::2]))


def test_joined_runs_stay_apart_and_a_repeated_header_does_not_split_a_launch(page, read):
    assert read(page() * 2 + page(RAW) + page(BASE))[1:3] == read(page()) + read(page(RAW))
    lines = page().splitlines(keepends=True)
    assert read("".join([*lines[:3], lines[0], *lines[3:]])) == read(page())


@pytest.mark.parametrize(
    ("metric", "unit", "text", "value"),
    [
        (DURATION, "usecond", "1.50", 1500),
        (DURATION, "µs", "1,50", 1500),
        (DURATION, "second", "0.002", 2_000_000),
        (DURATION, "nsecond", "9,85E+06", 9_850_000),
        ("gpc__cycles_elapsed.avg.per_second", "cycle/nsecond", "1.39", 1.39e9),
        ("dram__bytes.sum.per_second", "Tbyte/second", "2.50", 2.5e12),
        ("lts__t_sectors.sum.per_second", "sector/us", "3", 3e6),
        ("dram__bytes.sum", "Mbyte", "n/a", None),
        ("dram__bytes.sum", "", "(!) n/a", None),
    ],
)
def test_units_are_brought_to_base(read, metric, unit, text, value):
    assert read(details((metric, unit, text)))[0].metrics.get(metric) == value


def test_older_labels_are_known(read):
    text = details(("SOL DRAM", "%", "85.34"), ("Memory [%]", "%", "91.78"), ("SM [%]", "%", "12.71"))
    assert read(text.replace("Command line profiler metrics", "GPU Speed Of Light"))[0].metrics == {
        "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": 85.34,
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": 91.78,
        "sm__throughput.avg.pct_of_peak_sustained_elapsed": 12.71,
    }


@pytest.mark.parametrize(
    ("text", "others", "duration_ns"),
    [
        ("1.234", [], None),
        ("1,234", ["12", "5,678"], None),
        ("1.234", ["941.359104"], None),
        ("1.234", ["8.33", "8,33"], None),
        ("1.234", ["8.33"], 1234),
        ("1.234", ["9846176"], 1234),
        ("1.234", ["8,33", "941.359104"], 1_234_000),
        ("1.234", ["1.695.000"], 1_234_000),
        ("1,234", ["941.359104"], 1_234_000),
        ("1,234", ["1 695"], 1234),
    ],
)
def test_an_ambiguous_number_is_read_only_where_the_file_tells(read, text, others, duration_ns):
    content = details((DURATION, "us", text), *((f"sm__x{i}.avg", "", other) for i, other in enumerate(others)))
    if duration_ns:
        assert read(content)[0].metrics[DURATION] == duration_ns
    else:
        with pytest.raises(GpuwhyError, match=rf'saved:2: the value "{text}" .* is ambiguous.*LC_ALL=C'):
            read(content)


def test_a_count_that_must_be_whole_tells_the_locale(read):
    (launch,) = read(details((DURATION, "ns", "1.234"), ("launch__grid_size", "", "4.096")))
    assert launch.metrics == {DURATION: 1234, "launch__grid_size": 4096}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda page: page(RAW)[:-500], "saved:3: the row is cut short"),
        (lambda page: page(RAW)[:-3], "cut short"),
        (lambda page: text_of(rows_of(page()))[:900].rpartition(",GPU")[0], "cut short"),
        (lambda page: page()[: page().index('"1.42"') + 4], "cut short"),
        (lambda page: page().partition("\n")[0], "a header and no launches"),
        (lambda page: page("--page source"), "source page"),
        (lambda page: page("--page session"), "session page"),
        (lambda page: page("--print-summary per-kernel"), "without --print-summary"),
        (lambda page: page(form=""), "as text, not CSV"),
        (lambda page: "==PROF== Connected\n==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ERR_NVGPUCTRPERM"),
        (lambda page: details((DURATION, "ms", "08. Mar")), "not a number"),
        (lambda page: details((DURATION, "cycle", "8")), "not one of time"),
        (lambda page: page(RAW).replace("Kernel Name", "Kernel"), "lacks the kernels' names"),
        (lambda page: gzip.compress((page(RAW) * 3).encode(), 0)[:-99], "saved: damaged or cut short"),
        (lambda page: details((DURATION, "ms", "8"))[:-3] + "\nloss" * 300_000, "saved:2: the row is cut short"),
        (lambda page: details((DURATION, "ms", "8" + " " * 300_000 + "%x")), "not a number"),
        (lambda page: "Name,Time\nf,3\n", "not a profile"),
    ],
)
def test_what_cannot_be_read_is_named(page, read, make, message):
    with pytest.raises(GpuwhyError, match=message):
        read(make(page))


def test_a_header_in_capitals_names_the_same_metrics(page, read):
    header, _, rest = page(RAW).partition("\n")
    (plain,), (capitals,) = read(page(RAW)), read(f"{header.upper()}\n{rest}")
    assert {name.lower(): value for name, value in plain.metrics.items()} == capitals.metrics


def test_another_table_below_the_launches_is_no_launch(read):
    """A spreadsheet pads its rows to the same width."""
    numa = "GPU ID,GPU Name,NUMA ID,CPU Affinity,,,\n1,NVIDIA RTX A4500,0,0-15,,,\n"
    assert [launch.name for launch in read(details((DURATION, "ms", "8")) + numa)] == ["f"]


def test_the_real_files_of_one_profile_agree(real_trace):
    c, en, de, fr = (any_profile.read(real_trace(f"ncu-csv/{name}.csv")) for name in SAME_PROFILE)
    assert c == en == de
    assert [launch.name for launch in fr] == ["gemm_non_coalesced", "gemm_coalesced"]
    assert c[0].metrics[DURATION] == fr[0].metrics[DURATION] == 9_846_176
    for launch, raw in zip(fr, c, strict=True):
        assert_agrees(launch, raw)


def test_the_other_real_files_are_read(real_trace):
    (gui,) = any_profile.read(real_trace("ncu-csv/gui-transposed.csv"))
    assert (gui.gpu, gui.metrics[DURATION], gui.metrics["inst_executed"]) == ("NVIDIA H800", 741_860, 171_401_041)
    warps = gui.metrics["launch__occupancy_per_shared_mem_size"]
    assert gui.metrics["derived__pct_occupancy_per_shared_mem_size"] == pytest.approx(100 * warps / 64, rel=0.03)
    (numba,) = any_profile.read(real_trace("ncu-csv/details-with-rules.csv"))
    assert (numba.name, numba.metrics[DURATION]) == ("copy_blocked", 21_058_944)
    assert (numba.advice[-1].scope, numba.advice[-1].saving) == ("global", pytest.approx(0.7414))


@settings(
    max_examples=120, deadline=None, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.data())
def test_damage_raises_no_other_error(page, read, data):
    raw = [row[:11] + row[-9:] for row in rows_of(page(RAW))]
    forms = [page()[:1500], text_of(raw, quoting=csv.QUOTE_ALL), text_of(zip(*raw, strict=True))]
    content = data.draw(st.sampled_from(forms)).encode()
    pieces = st.sampled_from(
        [b"", b'"', b",", b"\n", b"\0", b"\xff", b"(", b"{", b"9" * 99, b"e99", b".", "²".encode()]
    )
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(content)))
        content = content[:at] + data.draw(pieces) + content[at + data.draw(st.sampled_from([0, 1, 9, 999])) :]
    try:
        assert read(content)
    except GpuwhyError as error:
        assert "saved" in str(error)
