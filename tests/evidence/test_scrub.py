import getpass
import socket

import pytest
from gpuwhy.evidence.scrub import Scrubber, could_be


def test_a_log_loses_secrets_paths_and_names(tmp_path):
    scrubber = Scrubber({"study": tmp_path}, [("HF_TOKEN", "hf_abcdef"), ("api_key", "sk-123456")])
    log = f"{getpass.getuser()}@{socket.gethostname()} hf_abcdef sk-123456 {tmp_path}/k.cu -I/usr/include/private"
    assert scrubber.text(log) == "<user>@<host> <secret> <secret> <study>/k.cu -I<path>/private"


def test_ordinary_names_are_left_alone():
    scrubber = Scrubber({}, [("TOKENIZER", "baseline"), ("MAX_TOKENS", "131072"), ("MONKEY", "kernel")])
    name = "baseline 131072 kernel POST /v1/completions model/layer/0"
    assert scrubber.symbol(name) == name


def test_a_log_loses_any_inherited_value_whatever_its_variable_is_called(monkeypatch):
    monkeypatch.setenv("XYZZY", "correct horse battery")
    monkeypatch.setenv("PLUGH", "sesame")
    scrubber = Scrubber({})
    assert scrubber.text("using correct horse battery") == "using <$XYZZY>"
    assert scrubber.text("PLUGH=sesame {'PLUGH': 'sesame'}") == "PLUGH=<$PLUGH> {'PLUGH': '<$PLUGH>'}"


def test_inherited_words_settings_and_kernel_names_stay(monkeypatch):
    settings = {"MODE": "production", "N": "16777216", "NVCC_FLAGS": "-O3 -lineinfo", "MODEL": "llama-3-8b"}
    for name, value in (settings | {"KERNEL": "gemm_f16_128x64"}).items():
        monkeypatch.setenv(name, value)
    scrubber = Scrubber({}, [("model", "llama-3-8b")])
    assert scrubber.text(" ".join(settings.values())) == " ".join(settings.values())
    assert scrubber.symbol("gemm_f16_128x64") == "gemm_f16_128x64"


def test_a_variable_that_names_the_study_or_its_script_leaves_commands_whole(tmp_path, monkeypatch):
    (tmp_path / "train-1.sh").touch()
    monkeypatch.setenv("JOB_NAME", "train-1.sh")
    monkeypatch.setenv("STUDY", "bank-conflicts")
    scrubber = Scrubber({"study": tmp_path, "results": tmp_path / "results/bank-conflicts"})
    assert scrubber.text("sh train-1.sh bank-conflicts.yaml") == "sh train-1.sh bank-conflicts.yaml"


# All of these are made up.
@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("clone with {} now", "ghp_" + "a1B2" * 9),
        ("token: {}", "hf_" + "aBcD" * 9),
        ("[{}, b]", "AKIA" + "ABCD2345" * 2),
        ("postgres://{}@db/x", "me:hunter2"),
        ("Authorization: Bearer {}", "abcdefgh12345678abcd"),
        ("serve --api-key={} -v", "opensesame"),
        ("{}\n", "-----BEGIN PRIVATE KEY-----\n" + "MIIE" * 16 + "\n-----END PRIVATE KEY-----"),
    ],
)
def test_a_secret_of_a_known_shape_needs_no_variable(text, secret):
    scrubber = Scrubber({})
    assert scrubber.text(text.format(secret)) == scrubber.symbol(text.format(secret)) == text.format("<secret>")


def test_a_labelled_secret_is_cleaned_and_a_token_count_is_not():
    log = 'first token: 123.456ms max_token=100000 --max-tokens=131072 http://localhost:8000/v1 {"password": "%s"}'
    assert Scrubber({}).text(log % "hunter2") == log % "<secret>"


@pytest.mark.parametrize(
    ("original", "could"),
    [("reads /data/a/x.bin now", True), ("reads /data/a/y.bin now", False), ("reads a good/x.bin now", False)],
)
def test_a_placeholder_stands_for_part_of_one_word(original, could):
    assert could_be(original, "reads <path>/x.bin now") == could
