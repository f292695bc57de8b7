"""Variants that are a git revision, or another virtual environment."""

import re
import shutil
import subprocess
import venv

import pytest
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.toolchain import interpreters, machine
from support.project import InProcess

HEAD = "device: cpu\ntiming: {processes: 2}\nmetric: {name: cost, unit: ms}\n"
TWO = "variants:\n  before: {revision: HEAD~1}\n  after: {revision: HEAD}\n  edited: {}\n"


def git(folder, *arguments):
    options = ["-c", "user.name=t", "-c", "user.email=t@example.org", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *options, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def repository(folder, name, text, **others):
    """Two commits and an edit, in which COST is 1, 2 and 3. The study is in a folder inside it."""
    top = InProcess(folder)
    git(folder, "init")
    for other, content in others.items():
        top.write(other, content)
    for cost in "123":
        top.write(name, text.replace("COST", cost))
        if cost != "3":
            git(folder, "add", ".")
            git(folder, "commit", "-m", cost)
    return InProcess(folder / "bench")


def costs(project):
    interpreters.ask.cache_clear()  # each run is a process of its own
    machine._with_editable.cache_clear()
    return {row["variant"]: row["value"] for row in project.json("claims.json")["metrics"]}


def snapshot(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "results" not in path.parts]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths if path.name != "study.yaml"}


def test_each_revision_is_built_in_its_own_tree_and_the_checkout_is_untouched(tmp_path, monkeypatch):
    top = tmp_path / "dépôt [a] b"
    source = '#include <stdio.h>\nint main() { puts("cost COST"); }'
    project = repository(top, "bench/app.c", source, **{"bench/Makefile": "app: app.c\n\tcc -o app app.c\n"})
    before = snapshot(top)
    monkeypatch.setenv("GIT_INDEX_FILE", str(top / ".git/index"))  # as in a hook
    study = HEAD + "command: ./app\nbuild: {command: make, outputs: [app]}\n" + TWO.replace("  edited: {}\n", "")
    project.measure(study, "manifest")
    assert costs(project) == {"before": 1, "after": 2}
    assert snapshot(top) == before
    assert f"after is commit {git(top, 'rev-parse', 'HEAD')[:12]}" in (project.results / "report.md").read_text()
    assert main(["archive", str(project.results), "-o", str(tmp_path / "a.tar.xz")]) == 0
    assert main(["verify", "--strict", str(tmp_path / "a.tar.xz")]) == 0

    git(top, "commit", "-am", "3")
    trees = set(project.results.glob(".trees/*"))
    assert "build after\n" in re.sub(" +", " ", project.run("-n").stdout)
    assert set(project.results.glob(".trees/*")) == trees
    ran = project.jobs_run_by(lambda: project.measure(study, "manifest"))
    assert costs(project) == {"before": 2, "after": 3}
    assert len([job for job in ran if job[0] == "build"]) == 1
    assert len(list(project.results.glob(".trees/*"))) == 2


# The two ways in which setuptools makes an install editable: a folder on the path, and a finder with a mapping.
FINDER = """\
import importlib.util, sys
MAPPING: dict[str, str] = {'lib': 'TOP/code/lib'}
class Finder:
    def find_spec(name, path, target=None):
        file = "TOP/code/" + {"lib": "lib/__init__.py", "lib.new": "lib/new.py"}.get(name, "")
        return importlib.util.spec_from_file_location(name, file) if file.endswith(".py") else None
sys.meta_path.append(Finder)
"""
PACKAGE = "cost = COST\ntry:\n    from lib.new import cost\nexcept ImportError:\n    pass\n"


@pytest.mark.parametrize("line", ["TOP/code", "import __editable___lib_finder"])
def test_a_new_script_runs_against_each_revisions_own_package(tmp_path, line):
    project = repository(tmp_path, "code/lib/__init__.py", PACKAGE)
    venv.create(tmp_path / ".venv", symlinks=True)
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    (packages / "lib-1.dist-info").mkdir()
    (packages / "lib.pth").write_text(line.replace("TOP", str(tmp_path)))
    if "finder" in line:
        (packages / "__editable___lib_finder.py").write_text(FINDER.replace("TOP", str(tmp_path)))
    project.write("../code/lib/new.py", "cost = 4")
    project.write("run.py", "import helper")
    project.write("helper.py", "import lib; print('cost', lib.cost)")
    study = HEAD + "command: ../.venv/bin/python run.py\n" + TWO
    project.measure(study)
    assert costs(project) == {"before": 1, "after": 2, "edited": 4}
    assert "before, after: The revision has no bench/helper.py, bench/run.py" in project.limits

    project.write("../code/lib/new.py", "cost = 50")
    project.measure(study)
    assert costs(project)["edited"] == 50


def test_a_moved_repository_gets_new_work_trees(tmp_path):
    study = HEAD + "command: sh run.sh\nrevision: HEAD\nvariants: {a: {}}"
    repository(tmp_path / "old", "bench/run.sh", "git log -1 --format='cost %s' # COST").measure(study, "build")
    project = InProcess((tmp_path / "old").rename(tmp_path / "new") / "bench")
    project.measure(study)
    assert costs(project) == {"a": 2}


def test_a_build_that_fails_leaves_the_users_binary_in_place(tmp_path):
    project = InProcess(tmp_path)
    project.write("app", "mine")
    project.write("build.sh", "true")
    with pytest.raises(GpuwhyError, match="did not write app"):
        project.measure(HEAD + "command: ./app\nbuild: {command: sh build.sh, outputs: [app]}\nvariants: {a: {}}")
    assert (tmp_path / "app").read_text() == "mine"


def test_a_submodule_is_at_its_revision_too(tmp_path):
    repository(tmp_path / "lib", "run.sh", "echo cost COST")
    top = InProcess(tmp_path / "top")
    git(top.folder, "init")
    git(top.folder, "submodule", "add", "../lib")
    git(top.folder / "lib", "checkout", "HEAD~1")
    git(top.folder, "commit", "-am", "old")
    git(top.folder / "lib", "checkout", "-")
    git(top.folder, "commit", "-am", "new")
    top.measure(HEAD + "command: sh lib/run.sh\n" + TWO)
    assert costs(top) == {"before": 1, "after": 2, "edited": 2}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("command: sh run.sh\nrevision: nowhere", 'revision "nowhere", and git knows no such commit'),
        ("command: sh run.sh\nrevision: --all", "no such commit"),
        ("command: sh FOLDER/run.sh\nrevision: HEAD", "in the checkout and not in its revision"),
        ("command: [sh, -c, 'cd FOLDER; true']\nrevision: HEAD", "in the checkout and not in its revision"),
        ("command: sh run.sh\nvenv: ~nobody-at-all/v", "has no bin/python"),
        ("command: ./built\nrevision: HEAD", "give the study a `build`"),
        ("command: sh run.sh\nvenv: nowhere", "has no bin/python"),
    ],
)
def test_what_would_run_the_wrong_code_is_refused(tmp_path, settings, words):
    project = repository(tmp_path, "bench/run.sh", "echo cost COST")
    shutil.copy(shutil.which("true"), project.folder / "built")
    with pytest.raises(GpuwhyError, match=words):
        project.measure(HEAD + settings.replace("FOLDER", str(project.folder)) + "\nvariants: {a: {}}")


def test_each_environment_runs_its_own_packages_and_an_upgrade_is_measured_again(tmp_path):
    project = InProcess(tmp_path)

    def install(name, cost):
        (packages,) = (tmp_path / name).glob("lib/*/site-packages")
        (packages / "lib-1.dist-info").mkdir(exist_ok=True)
        (packages / "lib-1.dist-info/RECORD").write_text(f"lib.py,{cost}")
        (packages / "lib.py").write_text(f"print('cost', {cost})")

    for name, cost in (("old env", 1), ("new", 2)):
        venv.create(tmp_path / name, symlinks=True)
        install(name, cost)
    project.write("run.sh", "python -c 'import lib'")
    project.write("w.py", "import lib\nfrom gpuwhy.harness import Workload\nclass W(Workload):\n def run(self): pass")
    variants = "variants:\n  old: {venv: old env}\n  new: {venv: new}\n  workload: {venv: new, workload: 'w.py:W'}\n"
    project.measure(HEAD + "command: sh run.sh\n" + variants)
    assert costs(project) == {"old": 1, "new": 2, "workload": 2}
    install("old env", 10)
    project.measure(HEAD + "command: sh run.sh\n" + variants)
    assert costs(project)["old"] == 10
    project.write("run.py", f"#!{tmp_path}/new/bin/python")
    (tmp_path / "run.py").chmod(0o755)
    for command in ("new/bin/python w.py", "./run.py"):
        with pytest.raises(GpuwhyError, match="not from its `venv`"):
            project.measure(f"{HEAD}command: {command}\nvariants: {{a: {{venv: old env}}}}")


@pytest.mark.parametrize("command", ["python3 -I run.py", "[sh, -c, 'python3.11 -u -sE run.py']"])
def test_a_python_that_would_import_the_installed_package_at_every_revision_is_refused(tmp_path, command):
    project = repository(tmp_path, "bench/run.py", "print('cost COST')", **{"pyproject.toml": ""})
    with pytest.raises(GpuwhyError, match="leave out -I and -E"):
        project.measure(f"{HEAD}command: {command}\n{TWO}", "gate")
    project.measure(f"{HEAD}command: python3 -S run.py -I\n{TWO}", "gate")
