import json
import re
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest
from gpuwhy import bundled
from gpuwhy.analysis.kernel import own_rules
from gpuwhy.errors import GpuwhyError
from kernel_accuracy import diagnosed
from support.profiles import launch

HEAD = "from gpuwhy.analysis.kernel.rules.rule import Found, Share\nNEEDS, FIX = [], 'Mend it.'\n"
DOCUMENTED = re.search(r"```python\n(# half_storage.*?)```", (bundled.ROOT / "docs/rules.md").read_text(), re.DOTALL)[1]


@pytest.fixture
def applied(tmp_path):
    def kernel(text, name="mine"):
        (tmp_path / f"{name}.py").write_text(text)
        return diagnosed(launch("coalescing", "interleaved-run-8"), own_rules.load([tmp_path / f"{name}.py"]))

    return kernel


def test_the_documented_rule_saves_what_its_ceiling_allows(applied):
    kernel = applied(DOCUMENTED, "half_storage")
    (finding,) = kernel["findings"]
    assert finding["cause"] == "half_storage" and 0.25 < finding["saving"] <= 0.5  # half the bytes, and no more
    assert finding["watch"][0]["metric"] == "dram__bytes_read.sum"


def test_a_rule_is_shipped_by_its_one_file_and_runs_after_its_parent(tmp_path):
    package = shutil.copytree(bundled.PACKAGE, tmp_path / "gpuwhy")
    shipped = DOCUMENTED + "PARENTS = ['uncoalesced_access']\nOF_ONE_SHAPE = True\n"
    (package / "analysis/kernel/rules/a_half_storage.py").write_text(shipped)
    code = """
        import json, sys
        from gpuwhy.claims.validation import KERNEL_CAUSES
        assert "a_half_storage" in KERNEL_CAUSES and "gpuwhy.analysis.kernel.rules.rule" not in sys.modules
        from gpuwhy.analysis.kernel import diagnosis, findings
        from gpuwhy.formats.ncu.profile import Launch
        (found,) = diagnosis.diagnose(Launch("synthetic", "", metrics={"dram__bytes_read.sum": 1e9})).unranked
        print(json.dumps([found.cause, found.of_one_shape, found.rival.id, list(findings.shipped())]))
    """
    *found, order = json.loads(subprocess.check_output([sys.executable, "-c", dedent(code)], cwd=tmp_path))
    assert found == ["a_half_storage", True, "arithmetic"]
    assert order.index("uncoalesced_access") < order.index("a_half_storage")


def test_a_rule_may_give_numpy_s_numbers(applied):
    body = (
        "from numpy import float64 as f\ndef apply(k, p): return Found('S.', Share(f(0.5), 'a', 'b'), saving=f(0.25))"
    )
    (finding,) = applied(HEAD + body)["findings"]
    assert (finding["saving"], finding["local"]["value"]) == (0.25, 0.5)


def test_a_rule_that_lacks_its_metric_does_not_run_and_is_named(applied):
    kernel = applied(HEAD + "NEEDS = ['no__such.sum']\ndef apply(kernel, parents): raise AssertionError")
    assert (kernel["missing"]["parts"], kernel["missing"]["metrics"]) == (["mine"], ["no__such.sum"])


@pytest.mark.parametrize(("saving", "expected", "bound"), [(0.5, 0.4, "parent"), (0.9, 0.9, None), (0.2, 0.2, None)])
def test_a_parent_that_saves_nearly_as_much_comes_first(tmp_path, saving, expected, bound):
    (tmp_path / "parent.py").write_text(HEAD + "def apply(kernel, parents): return Found('P.', saving=0.4)")
    child = f"PARENTS = ['parent']\ndef apply(kernel, parents): return Found(str(parents), saving={saving})"
    (tmp_path / "child.py").write_text(HEAD + child)
    rules = own_rules.load([tmp_path / "parent.py", tmp_path / "child.py"])
    findings = diagnosed(launch("coalescing", "interleaved-run-8"), rules)["findings"]
    (found,) = (each for each in findings if each["cause"] == "child")
    assert (found["saving"], found["bounded_by"], found["summary"]) == (expected, bound, "{'parent': 0.4}")
    assert findings[0]["cause"] == ("child" if saving == 0.9 else "parent")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def apply(:", r"mine.py:3: .*SyntaxError"),
        ("import absent_module", r"mine.py:3: .*absent_module"),
        ("raise SystemExit", r"mine.py:3: .*SystemExit"),
        ("", "add apply"),
        ("NEEDS = 'a.sum'\napply = print", "NEEDS is one string"),
        ("PARENTS = ['bank_conflict']\napply = print", 'did you mean "bank_conflicts"'),
        ("def apply(kernel, parents):\n  kernel['no__such.sum']", r"mine.py:4: .*list it in NEEDS"),
        ("def apply(kernel, parents): return 0.3", "must return None, or a Found"),
        ("def apply(kernel, parents): return Found('S.', saving=30)", "from 0 to 1"),
        ("def apply(kernel, parents): return Found('S.', fixed=lambda d: d.scaled(hbm=0))", 'no unit "hbm"'),
    ],
)
def test_a_faulty_rule_is_named_with_its_line(applied, body, message):
    with pytest.raises(GpuwhyError, match=message):
        applied(HEAD + dedent(body))


def test_a_rule_cannot_take_a_shipped_causes_name(applied):
    with pytest.raises(GpuwhyError, match="already a cause"):
        applied(HEAD, "divergence")
