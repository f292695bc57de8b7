"""What an archive holds and hides, and what reading a stranger's may do."""

import getpass
import io
import json
import lzma
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tarfile
import time
from contextlib import closing

import pytest
from gpuwhy import bundled, files
from gpuwhy.audit import checksums
from gpuwhy.audit.archive import archive
from gpuwhy.audit.verify import verify
from gpuwhy.cli.main import main
from gpuwhy.collect.clean_export import clean_export
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import tarball
from gpuwhy.formats.traces import nsys_sqlite
from gpuwhy.toolchain import gpu, tools
from rocrate.rocrate import ROCrate
from support import synthetic
from support.forging import mend, one, replace, sha256
from support.project import InProcess


def contents(path):
    return {name: content.read() for name, content in tarball.members(path)}


def unpack(path, folder):
    shutil.unpack_archive(path, folder, "xztar")
    return folder / "demo"


@pytest.fixture(scope="module")
def packed(measured, tmp_path_factory):
    archive(measured.results, path := tmp_path_factory.mktemp("packed") / "demo.tar.xz")
    return path


@pytest.fixture
def unpacked(packed, tmp_path):
    return unpack(packed, tmp_path / "out")


def test_the_same_results_give_the_same_bytes_wherever_and_whenever_they_are(packed, copy, unpacked, tmp_path):
    for path in copy.rglob("*.json"):
        os.utime(path, (0, 0))
        path.chmod(0o600)
    for folder in (copy, unpacked):
        archive(folder, tmp_path / "again.tar.xz")
        assert (tmp_path / "again.tar.xz").read_bytes() == packed.read_bytes()


def test_sha256sum_checks_every_file_even_with_an_odd_name(tmp_path):
    project = InProcess(tmp_path / "study")
    project.write("a\\b c#%é.sh", "echo 42\n")
    project.measure("device: cpu\ntiming: {processes: 2}\nvariants: {a: {command: [sh, 'a\\b c#%é.sh']}}", "manifest")
    archive(project.results, tmp_path / "a.tar.xz")
    folder = unpack(tmp_path / "a.tar.xz", tmp_path / "out")
    done = subprocess.run(["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=folder, capture_output=True, check=True)
    assert done.stdout.count(b": OK") == sum(path.is_file() for path in folder.rglob("*")) - 1
    assert any(entity["name"].endswith("c#%é.sh") for entity in ROCrate(folder).data_entities)


def test_rocrate_reads_the_files_the_jobs_and_what_is_withheld(unpacked):
    crate, manifest = ROCrate(unpacked), files.read_json(unpacked / "manifest.json")
    assert crate.name.startswith("demo") and crate.datePublished and crate.get("report.html")
    present = {a["path"] for a in manifest["artifacts"] if not a["withheld"]} | {"manifest.json", *manifest["workflow"]}
    assert {entity.id: entity["sha256"] for entity in crate.data_entities} == {p: sha256(unpacked / p) for p in present}
    (judging,) = (action for action in crate.get_by_type("CreateAction") if action["name"] == "claims")
    assert crate.get("claims.json") in judging["result"]
    assert any(entity.id.endswith("block-00001.json") for entity in judging["object"])
    withheld = {entity["name"] for entity in crate.contextual_entities if "conditionsOfAccess" in entity}
    assert withheld == {a["path"] for a in manifest["artifacts"] if a["withheld"]} != set()


def test_the_crate_meets_what_the_workflow_run_profile_requires(unpacked):
    """The requirements are those of Workflow Run Crate 0.5, and of the two profiles that it builds on."""
    crate = ROCrate(unpacked)
    workflow = crate.mainEntity
    assert {profile.id for profile in crate.root_dataset["conformsTo"]} == {
        "https://w3id.org/ro/wfrun/process/0.5",
        "https://w3id.org/ro/wfrun/workflow/0.5",
        "https://w3id.org/workflowhub/workflow-ro-crate/1.0",
    }
    assert set(workflow.type) == {"File", "SoftwareSourceCode", "ComputationalWorkflow"} and crate.license
    assert workflow["programmingLanguage"]["name"] == "Snakemake"
    parts = {entity.id for entity in workflow["hasPart"]}
    assert parts == {f"workflow/{name}" for name in re.findall('include: "(.*)"', (unpacked / workflow.id).read_text())}
    assert all((unpacked / path).read_bytes() == (bundled.ROOT / path).read_bytes() for path in (workflow.id, *parts))
    (run,) = (action for action in crate.get_by_type("CreateAction") if action["instrument"] == workflow)
    assert run in crate.root_dataset["mentions"] and run["startTime"] <= run["endTime"]
    for parameters, values in (("input", "object"), ("output", "result")):
        assert {value["exampleOfWork"].id for value in run[values] if "exampleOfWork" in value} == {
            parameter.id for parameter in workflow[parameters] if parameter["additionalType"]
        }
    assert [parameter["name"] for parameter in workflow["input"]] == ["study", "evidence"]


def test_an_edited_rule_in_an_archive_fails(unpacked):
    replace(unpacked / "workflow/rules/gate.smk", "stage gate", "stage timing")
    assert [problem.path for problem in checksums.verify(unpacked).problems] == ["workflow/rules/gate.smk"]


def test_a_manifest_cannot_have_a_workflows_file_packed_elsewhere(copy):
    replace(copy / "manifest.json", '"workflow/rules/gate.smk"', '"workflow/rules/../../../gate.smk"')
    assert "is not a gpuwhy manifest" in checksums.verify(copy).problems[0].fault


def test_results_that_lack_their_workflow_are_packed_as_they_were_and_say_so(tmp_path):
    old = bundled.ROOT / "tests/audit/archives/format-2.tar.xz"
    packed = archive(unpack(old, tmp_path), tmp_path / "again.tar.xz")
    assert contents(tmp_path / "again.tar.xz") == contents(old) and "plain RO-Crate" in packed.notes[-1]


def test_an_unpacked_archive_verifies_against_either_published_checksum(measured, unpacked):
    assert verify(unpacked, expect=sha256(measured.results / "manifest.json")).problems == []
    assert checksums.verify(unpacked).manifest_sha256 == sha256(unpacked / "manifest.json")
    replace(unpacked / "ro-crate-metadata.json", "measured live", "measured twice")
    assert [problem.path for problem in checksums.verify(unpacked).problems] == ["ro-crate-metadata.json"]


def test_a_changed_archive_cannot_borrow_the_checksum_of_the_folder(measured, unpacked):
    replace(one(unpacked, "live/timing/*/attempt-3/log.txt"), "signed in", "signed out")
    replace(unpacked / "manifest.json", ',\n "archive_format": 3', "")
    mend(unpacked)
    faults = " ".join(p.fault for p in verify(unpacked, expect=sha256(measured.results / "manifest.json")).problems)
    assert "is not the expected one" in faults and "`archived_from`" in faults


def test_failed_and_interrupted_attempts_are_packed_with_their_cleaned_logs(measured, packed):
    held = contents(packed)
    (timing,) = (job for job in json.loads(held["manifest.json"])["jobs"] if job["stage"] == "timing")
    killed, failed = timing["other_attempts"]
    assert (killed["status"], failed["status"]) == ("interrupted", "failed")
    assert b"$ sh" in held[f"{killed['folder']}/log.txt"] and b"$ sh" in held[f"{failed['folder']}/log.txt"]
    assert json.loads(held[f"{failed['folder']}/job.json"])["error"] == "the cable fell out, said <secret>"
    assert measured.secret.encode() not in b"".join(held.values())


def test_forged_results_are_not_archived(copy, tmp_path, capsys):
    replace(copy / "claims.json", "refuted", "supported")
    mend(copy)
    assert main(["archive", str(copy), "-o", str(tmp_path / "a.tar.xz")]) == 1
    assert "No archive was written" in capsys.readouterr().err and not (tmp_path / "a.tar.xz").exists()


def test_a_secret_in_a_file_that_cannot_be_withheld_stops_the_archive(copy, tmp_path, monkeypatch):
    monkeypatch.setenv("LATE_TOKEN", "else takes time")
    with pytest.raises(GpuwhyError, match=r"claims.json holds the value of \$LATE_TOKEN"):
        archive(copy, tmp_path / "a.tar.xz")
    assert list(tmp_path.iterdir()) == [copy]


PROGRAM = """\
import getpass, os, socket, sys, nvtx
for name in (os.environ["API_TOKEN"], os.getcwd() + "/data.bin", "step"):
    with nvtx.annotate(name):
        print(dict(os.environ), getpass.getuser(), socket.gethostname(), os.getcwd(), file=sys.stderr)
print(42)
"""


def test_planted_secrets_reach_only_nvidias_own_report_with_the_real_nsys(tmp_path, monkeypatch):
    """nsys, its report and its export are real. With no GPU, its name and the capture's one kernel are synthetic."""
    planted = {"API_TOKEN": "planted-4f9a1c77d2", "XYZZY": "correct horse battery", "DB_PASSWORD": "planted-in-source"}
    for name, value in planted.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(gpu, "find", lambda: gpu.Gpu("Synthetic GPU", "1.0", "13.0", "sm_90"))
    monkeypatch.setattr(gpu, "state", lambda: None)
    monkeypatch.setattr(gpu, "throttled_ns", dict)
    monkeypatch.setattr("gpuwhy.collect.capture.clean_export", clean_with_a_kernel)
    tools.find.cache_clear()
    project = InProcess(tmp_path / "study")
    project.write("work.py", PROGRAM)
    project.write("settings.ini", "[db]\nlogin = planted-in-source\n")
    study = "timing: {processes: 2}\nprofile: {kernels: []}\ngate: {compare: stdout}\n"
    project.measure(f"{study}variants: {{a: {{command: [{sys.executable}, work.py, settings.ini]}}}}", "manifest")
    for name in planted:
        monkeypatch.delenv(name)
    assert main(["archive", str(project.results), "-o", str(tmp_path / "a.tar.xz")]) == 0

    held = contents(tmp_path / "a.tar.xz")
    everything = lzma.decompress((tmp_path / "a.tar.xz").read_bytes())
    names = [name for name in (socket.gethostname(), getpass.getuser()) if len(name) >= 6]
    for private in (*planted.values(), str(tmp_path), sys.prefix, *names):
        assert private.encode() not in everything, private
    logs = b"".join(content for path, content in held.items() if path.endswith("log.txt"))
    assert b"<user> <host> <study>" in logs and b"<$XYZZY>" in logs
    assert "step" in nsys_sqlite.read(one(project.results, "live/capture/*/*/trace.sqlite")).strings
    report = one(project.results, "live/capture/*/*/trace.nsys-rep")
    withheld = {a["path"]: a["sha256"] for a in json.loads(held["manifest.json"])["artifacts"] if a["withheld"]}
    assert withheld[str(report.relative_to(project.results))] == sha256(report)
    verified = verify(tmp_path / "a.tar.xz")
    assert (verified.problems, verified.differences) == ([], [])
    assert re.search("withheld.*settings.ini", " ".join(verified.notes))

    archive(project.results, tmp_path / "all.tar.xz", with_private=True)
    assert contents(tmp_path / "all.tar.xz")[str(report.relative_to(project.results))] == report.read_bytes()


def clean_with_a_kernel(export, cleaned, scrub):
    assert b"correct horse battery" in export.read_bytes()
    program = synthetic.Program()
    program.kernel("heavy", 2 * synthetic.US)
    made = synthetic.write(export.with_name("synthetic.sqlite"), program)
    with closing(sqlite3.connect(export)) as database, database:
        database.execute("ATTACH ? AS made", (str(made),))
        database.execute(f"CREATE TABLE main.{nsys_sqlite.KERNELS} AS SELECT * FROM made.{nsys_sqlite.KERNELS}")
    clean_export(export, cleaned, scrub)


def member(name, kind=tarfile.REGTYPE, size=0, link=""):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.linkname = kind, size, link
    return info


def with_members(packed, path, extra):
    with tarfile.open(packed) as old, tarfile.open(path, "w:xz", preset=0) as new:
        for each in old:
            new.addfile(each, old.extractfile(each))
        for each in extra:
            new.addfile(each, io.BytesIO(b"x" * each.size))
    return path


STRANGERS = {
    "absolute": lambda out: [member(f"{out}/x", size=1)],
    "parent": lambda out: [member(f"demo/{'../' * 12}{out}/x", size=1)],
    "symlink": lambda out: [member("demo/link", tarfile.SYMTYPE, link=str(out)), member("demo/link/x", size=1)],
    "hard link": lambda out: [member("demo/link", tarfile.LNKTYPE, link="demo/claims.json")],
    "device": lambda out: [member("demo/null", tarfile.CHRTYPE)],
    "pipe": lambda out: [member("demo/pipe", tarfile.FIFOTYPE)],
    "second folder": lambda out: [member("other/x", size=1)],
    "second copy": lambda out: [member("demo/claims.json", size=1)],
    "long header": lambda out: [member("demo/" + "x" * (2 << 20))],
    "many strays": lambda out: [member(f"demo/{number}") for number in range(500)],
}


@pytest.mark.parametrize("extra", STRANGERS.values(), ids=STRANGERS)
def test_a_member_that_is_no_plain_file_fails_and_nothing_is_written(packed, tmp_path, extra, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    path = with_members(packed, tmp_path / "a.tar.xz", extra(outside))
    monkeypatch.setattr("tempfile.tempdir", str(outside))
    with checksums.opened(path) as (verified, folder):
        assert "is damaged" in verified.problems[0].fault
        assert list(outside.iterdir()) == [folder.parent] and not list(folder.iterdir())
        assert [path for path in folder.parent.iterdir() if path.suffix != ".lock"] == [folder]


def test_an_archive_packed_again_by_tar_verifies(unpacked, tmp_path):
    subprocess.run(["tar", "-cJf", tmp_path / "a.tar.xz", "-C", unpacked.parent, "demo"], check=True)
    assert checksums.verify(tmp_path / "a.tar.xz").problems == []


def test_a_link_out_of_a_folder_is_not_followed(copy, tmp_path):
    shutil.move(copy / "claims.json", tmp_path / "claims.json")
    (copy / "claims.json").symlink_to(tmp_path / "claims.json")
    assert [(problem.path, problem.fault) for problem in verify(copy).problems] == [("claims.json", "is missing")]


@pytest.mark.parametrize(("gibibytes", "said"), [(20, "over 16 GiB"), (8, "over 1,000 times its own size")])
def test_a_bomb_is_refused_without_unpacking_it(tmp_path, gibibytes, said):
    header = lzma.compress(member("demo/zeros", size=gibibytes << 30).tobuf(tarfile.GNU_FORMAT))
    (path := tmp_path / "a.tar.xz").write_bytes(header + lzma.compress(bytes(8 << 20), preset=0) * (gibibytes << 7))
    started = time.process_time()
    with pytest.raises(GpuwhyError, match=said):
        verify(path)
    assert time.process_time() - started < 2


def test_a_bomb_of_many_files_is_refused_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tarball, "ANY_RATIO_UP_TO_BYTES", 8 << 20)
    zeros = (member(f"demo/{number}", size=1 << 20).tobuf() + bytes(1 << 20) for number in range(16))
    (tmp_path / "a.tar.xz").write_bytes(lzma.compress(b"".join(zeros), preset=1))
    with pytest.raises(GpuwhyError, match="unpacks to 8 MiB, over 1,000 times its own size"):
        verify(tmp_path / "a.tar.xz")


def test_too_many_members_are_refused(tmp_path):
    folders = member("demo/d", tarfile.DIRTYPE).tobuf() * (tarball.MOST_FILES_BEFORE_MANIFEST + 1)
    (tmp_path / "a.tar.xz").write_bytes(lzma.compress(folders, preset=0))
    with pytest.raises(GpuwhyError, match="over 20,000 files"):
        verify(tmp_path / "a.tar.xz")


@pytest.mark.parametrize("kept", [7, 200, -1, -13])
def test_an_archive_that_is_cut_short_fails(packed, tmp_path, kept):
    (tmp_path / "a.tar.xz").write_bytes(packed.read_bytes()[:kept])
    assert "is damaged" in verify(tmp_path / "a.tar.xz").problems[0].fault
