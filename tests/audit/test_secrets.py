"""Secrets through a whole study, and into its archive. Every one is made up."""

import lzma
import re

import pytest
from gpuwhy.audit.archive import archive
from gpuwhy.audit.verify import verify
from gpuwhy.cli.main import main
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence.secrets import finding, names
from support.project import InProcess

STUDY = """\
device: cpu
timing: {processes: 2}
cases: {db: ["postgres://me:LEAK#1@a/x", "postgres://me:LEAK#2@a/x"]}
env: {PASSWORD: "LEAK's 3"}
command: [sh, work.sh, --api-key, LEAK4key, --max-tokens, 512, "{db}", config.yaml, --token-file, mine, plain.yaml]
gate: {compare: stdout}
variants:
  baseline: {}
  other: {env: {PASSWORD: "LEAK5 with so many words that the message's excerpt starts inside it, LEAK6"}}
claims: [{id: c, mechanism: m, treatment: other, least_saving: 0.5, case: {db: "postgres://me:LEAK#2@a/x"}}]
"""
FILES = {
    "work.sh": 'echo "$2 $5" >> got; echo "$PASSWORD"; (echo "$2 $5"; cut -d" " -f2 $6 near.toml; cat mine) >&2\n',
    "config.yaml": "wandb_api_key: LEAK7key\n",
    "plain.yaml": "pad_token: <pad>\nnum_key_value_heads: 8\n",
    "near.toml": "password= LEAK8key\n",
    "mine": "LEAK9key\n",
}


def project_in(folder, study, files):
    project = InProcess(folder)
    for name, text in files.items():
        project.write(name, text)
    project.measure(study, "manifest")
    return project


def test_no_secret_is_published_and_the_study_stays_right(tmp_path, capsys):
    project = project_in(tmp_path, STUDY, FILES)
    assert set((tmp_path / "got").read_text().splitlines()) == {f"LEAK4key postgres://me:LEAK#{n}@a/x" for n in (1, 2)}
    gates = project.json("claims.json")["gates"]
    assert [gate["status"] for gate in gates] == ["passed", "passed", "failed", "failed"]
    assert {gate["case"] for gate in gates} == {"db=postgres://<secret>@a/x", "db=postgres://<secret-2>@a/x"}

    packed = tmp_path / "a.tar.xz"
    assert main(["archive", str(project.results), "-o", str(packed)]) == 0
    assert sorted(re.findall(r"Withheld.*/(.*)", capsys.readouterr().err)) == ["config.yaml", "mine"]
    content = lzma.decompress(packed.read_bytes())
    assert not re.findall(rb".{0,60}LEAK.{0,20}", content)
    assert b"--api-key <secret> --max-tokens 512" in content and b"num_key_value_heads: 8" in content
    assert not verify(packed, strict=True).problems


@pytest.mark.parametrize(
    ("command", "holder"),
    [
        ("[echo, --token, LEAK1key]", "study.yaml holds a secret"),
        ("[sh, w.sh, c.ini]", "log.txt holds a secret from c"),
    ],
)
def test_results_that_an_older_version_did_not_clean_are_not_archived(tmp_path, monkeypatch, command, holder):
    with monkeypatch.context() as older:
        older.setattr(finding, "in_text", lambda *_: ())
        older.setattr(names, "is_secret", lambda *_: False)
        study = f"device: cpu\ntiming: {{processes: 2}}\ncommand: {command}\nvariants: {{baseline: {{}}}}\n"
        project = project_in(tmp_path, study, {"w.sh": "cut -d= -f2 $1\n", "c.ini": "token=LEAK2key\n"})
    with pytest.raises(GpuwhyError, match=holder):
        archive(project.results, tmp_path / "a.tar.xz")
    assert not (tmp_path / "a.tar.xz").exists()
    assert not archive(project.results, tmp_path / "a.tar.xz", with_private=True).problems


def test_a_case_that_is_edited_or_newly_cleaned_leaves_sound_results(tmp_path, monkeypatch):
    study = "device: cpu\ntiming: {processes: 2}\ncommand: [echo]\nvariants: {baseline: {}}\ncases: {%s}\n"
    with monkeypatch.context() as older:
        older.setattr(names, "is_secret", lambda *_: False)
        project_in(tmp_path, study % "api_key: [LEAK1key], n: [1]", {})
    for n in (1, 2):
        project = project_in(tmp_path, study % f"api_key: [LEAK1key], n: [{n}]", {})
    assert "LEAK" not in (project.results / "manifest.json").read_text()
    assert not verify(project.results).problems
