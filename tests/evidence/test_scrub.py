import getpass
import socket

from gpuwhy.evidence.scrub import Scrubber


def test_a_log_loses_secrets_paths_and_names(tmp_path):
    scrubber = Scrubber({"study": tmp_path}, [("HF_TOKEN", "hf_abcdef"), ("api_key", "sk-123456")])
    log = f"{getpass.getuser()}@{socket.gethostname()} hf_abcdef sk-123456 {tmp_path}/k.cu -I/usr/include/private"
    assert scrubber.text(log) == "<user>@<host> <secret> <secret> <study>/k.cu -I<path>/private"


def test_ordinary_names_are_left_alone():
    scrubber = Scrubber({}, [("TOKENIZER", "baseline"), ("MAX_TOKENS", "131072"), ("MONKEY", "kernel")])
    name = "baseline 131072 kernel POST /v1/completions model/layer/0"
    assert scrubber.symbol(name) == name
