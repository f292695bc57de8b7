"""Every secret here is made up."""

import base64
import json
import shlex
from pathlib import Path
from urllib.parse import quote

import pytest
from gpuwhy import bundled
from gpuwhy.evidence.secrets import known, of_study
from gpuwhy.evidence.secrets.known import Known
from gpuwhy.study import document
from hypothesis import given, settings
from hypothesis import strategies as st

KEY = "Zq8xw3Lm9Rt2"
HEX = "0123456789abcdef" * 2 + "01234567"


@pytest.mark.parametrize(
    "line",
    """\
serve --api-key @ -v
serve --hf-token=@ --max-tokens 512
serve --hf_token '@' x
serve --key @
train.py +wandb.api_key=@ lr=0.1
nvcc -DAPI_KEY=@ k.cu
HF_TOKEN=@ python train.py
export OPENAI_API_KEY="@"
MY_SERVICE_TOKEN_PROD=@
docker run -e PGPASSWORD=@ image
curl -H "Authorization: Bearer @" x
curl -H 'Authorization: Basic @' x
curl -H 'X-API-Key: @' x
Authorization: @
{'Authorization': 'Token @', 'Accept': 'json'}
https://example.invalid/v1?model=a&api_key=@&n=1
https://example.invalid/blob?sv=2020&sig=@
https://example.invalid/x?X-Amz-Signature=@
Server=db;Password=@;Pooling=true
Namespace(lr=0.1, api_key='@', pad_token='<pad>')
['w.py', '--token', '@', '--n', '1']
{"db": {"password": "@"}, "n": 1}
{"body": "{\\"apiKey\\": \\"@\\"}"}
using API key: @
logged in with token=@, step=1
client_secret = @
aws_secret_access_key = @
<password>@</password>
machine example.invalid login me password @
serve --new-password @
load(use_auth_token="@")
https://example.invalid/x?key=@
K=${API_KEY:-@}
mysql -u root -p@ db
sshpass -p @ ssh box
docker login -u me -p @ registry
redis-cli -h db -a @ ping""".splitlines(),
)
def test_a_secret_is_known_by_what_stands_around_it(line):
    assert Known().text(line.replace("@", KEY)) == line.replace("@", "<secret>")


@pytest.mark.parametrize(
    "line",
    """\
serve --max-tokens 512 --tokenizer gpt2 --max-num-batched-tokens=131072 --num-key-value-heads 8
run --eos-token <|endoftext|> --pad-token [PAD] --stop-token ENDOFTEXT --token 5 --sort-key self_cuda_time_total
run --use_auth_token train.py --api-key-file keys/a.txt --key server.pem --password-stdin --no-auth production
run --api-key $OPENAI_API_KEY --token "${HF_TOKEN}" --password {pw} --api-key EMPTY --token --verbose
usage: w.py [--api-key API_KEY] [--password PASSWORD]
error: argument --api-key: expected one argument
throughput: 1234.5 tokens/s, 12.345678 ms/token, time per token: 0.01234567s, first token: Bonjour123
pad_token: "<pad>", "bos_token": "<s>", eos_token_id: 128001, num_key_value_heads: 32, token: hello
tokenizer: meta-llama/Llama-3-8B, max_tokens=131072, tokens: 12345678, token_type_ids=None
key: model.layers.0.self_attn.k_proj.weight, cache_key=9f86d081884c7d659a2feaa0c55ad015
{"key": "0123456789ab", "sha256": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"}
commit 5fa7f60c3318d22decf368d31f307d3f4a1d38a9 GPU-8f6e2a1c-3b4d-4e5f-9a0b-1c2d3e4f5a6b
_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIfEEACdeadbeefdeadbeefdeadbeefdeadbeefEEviT0_
void cub::DeviceRadixSort<KeyT=unsigned long, key::Pair128Bits>(sk-learn-model-selection-and-evaluation)
forward pass: 12.5ms, pass=2, tests passed: 123456, bypass: enabled, author: somebody99, password: null
http://localhost:8000/v1?user=a@b.c http://localhost:{port}/x@y ssh://git@example.invalid:org/repo@v1
docker://image:tag@sha256:abcdef mkdir -p build; ssh -p 2222 box; python -u train.py; curl -u $CREDS x
PWD=/somewhere/else TOKENIZERS_PARALLELISM=false SSH_AUTH_SOCK=/tmp/ssh-Ab1/agent.1""".splitlines(),
)
def test_what_is_no_secret_stays(line):
    assert Known().text(line) == line
    assert Known().command(line.split()) == line.split()


@pytest.mark.parametrize(
    "token",
    [
        "glpat-" + "a1B2-" * 4,
        "sk_live_" + "a1B2" * 9,
        "SG." + "a" * 21 + "B." + "c" * 43,
        "sk-ant-api03-" + "a1B2" * 12,
        "gsk_" + "a1B2" * 13,
        "123456789:" + "aB3" * 11 + "xy",
        "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n" + "MIIE" * 16 + "\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN OPENSSH PRIVATE KEY-----\\n" + "b3Bl" * 16,
    ],
)
def test_a_vendors_token_needs_no_name(token):
    assert Known().text(f"got ({token}) back") == "got (<secret>) back"


SIGNS = st.text("ab1 #@:/?&;,=$%'\"\\(){}[]<>*!é", max_size=8)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SIGNS, SIGNS)
def test_a_password_of_any_signs_goes_whole_from_a_command_and_from_what_is_printed(first, second):
    password = f"LEAK1{first}LEAK2{second}LEAK3"
    for words in (["--password", password], [f"--db-password={password}"], ["env", f"PASSWORD={password}"]):
        command = ["python", *words, "--last"]
        assert Known().command(command) == [word.replace(password, "<secret>") for word in command]
        printed = [password, repr(command), json.dumps(password), quote(password, safe=""), shlex.join(command)]
        assert "LEAK" not in Known(known.in_command(command)).text("\n".join(printed))
    shell = Known().command(["sh", "-c", shlex.join(["python", "--password", password, "--last"])])[2]
    assert "LEAK" not in shell and shlex.split(shell) == ["python", "--password", "<secret>", "--last"]


@pytest.mark.parametrize("password", ["p#ss1", "p@ss@1", "p/ss?1", "p:ss'1", "p%40ss1", "p ss1", "12345"])
def test_a_urls_password_goes_whole_and_its_host_stays(password):
    url = f"postgres://me:{password}@db:5432/x"
    assert Known().command(["psql", url]) == ["psql", "postgres://<secret>@db:5432/x"]
    assert password in known.in_command([url])


def test_a_variables_vague_name_is_enough():
    named = ["MY_KEY", "SERVICE_AUTH", "COOKIE", "token", "SORT_KEY", "PAD_TOKEN", "TOKENIZER", "key"]
    assert [name for name in named if known.in_variable(name, "opensesame")] == named[:4]


def test_well_known_tools_give_their_short_options_away():
    assert Known().command(["curl", "-s", "-u", "me:a b", "x"]) == ["curl", "-s", "-u", "<secret>", "x"]
    assert Known().command(["sh", "-c", "curl -u me:pw x; ls"]) == ["sh", "-c", "curl -u <secret> x; ls"]
    assert Known().command(["load", "--auth", "me:pw", "--user", "0:0"]) == [
        "load",
        "--auth",
        "<secret>",
        "--user",
        "0:0",
    ]
    assert Known().command(["wandb", "login", HEX]) == ["wandb", "login", "<secret>"]


def test_a_known_secret_goes_when_it_is_bare_encoded_or_cut_short():
    printed = f"{HEX} {base64.b64encode(HEX.encode()).decode()} {HEX[:16]}…"
    assert Known([HEX]).text(printed) == "<secret> <secret>== <secret>…"
    assert Known().text(f"api_key: {KEY}\nsending {KEY}") == "api_key: <secret>\nsending <secret>"
    assert Known(["postgres", "abc"]).text("postgresql abc postgres") == "postgresql abc <secret>"


@pytest.mark.parametrize(
    ("name", "text", "secret"),
    [
        ("c.yaml", "db:\n  password: two words#1  # mine\n", "two words#1"),
        ("c.yaml", f"api_key: >-\n  {KEY}\n", KEY),
        ("c.yaml", f"args:\n  - --token\n  - {KEY}\n", KEY),
        ("c.yaml", f"api_keys:\r\n  - {KEY}\r\n", KEY),
        ("c.yaml", "token: opensesame\nsort_key: latency\n", "opensesame"),
        ("c.yaml", f"secrets:\n  user: me\n  openai: {KEY}\nmodel: Qwen2-7B-Chat\n", KEY),
        ("c.yaml", f"env:\n- name: API_KEY\n  value: {KEY}\n", KEY),
        ("c.json", f'{{"wandb":{{"key":"{HEX}"}},"n":1}}', HEX),
        ("c.toml", "[db]\npassword = 'a \"b\" c'\n", 'a "b" c'),
        ("c.ini", "[db]\npasswd=open sesame;\n", "open sesame;"),
        (".env", f"MODEL=Qwen2.5-7B-Instruct\nexport WANDB={HEX}\n", HEX),
        (".netrc", f"machine example.invalid\n  login me\n  password {KEY}\n", KEY),
        (".pgpass", "db:5432:x:me:hunter2\n", "hunter2"),
        ("token.txt", "opensesame\n", "opensesame"),
        ("run.sh", f"serve \\\n  --api-key \\\n  {KEY}\n", KEY),
        ("w.py", 'PASSWORD: str = "hunter2"\n', "hunter2"),
        ("w.py", f'os.environ["HF_TOKEN"] = "{KEY}"\n', KEY),
        ("w.py", f'key = os.getenv("API_KEY", "{KEY}")\n', KEY),
        ("w.py", f'p.add_argument("--api-key", type=str, default="{KEY}")\n', KEY),
        ("w.py", f'wandb.login(key="{HEX}")\n', HEX),
        ("w.py", 'get(url, auth=("me", "hunter2"))\n', "hunter2"),
        ("w.py", f"# run with --token {KEY}\n", KEY),
        ("k.cu", f'#define API_KEY "{KEY}"\n', KEY),
    ],
)
def test_a_files_secret_is_found_whole(name, text, secret):
    assert known.in_source(Path(name), text) == {secret}


PROGRAM = """\
def connect(password: str, api_key=None, token: Optional[str] = None):
    '''Give --token to log in.

    password: the user's password
    '''
    client = Client(api_key=args.api_key, password=os.environ["PASSWORD"], token=get_token2())
    p.add_argument("--api-key", help="the key"), p.add_argument("--password", "-p", default=None)
    headers = {"Authorization": f"Bearer {token}", "key": "attention_mask", "token": "hello"}
    url = f"postgres://{user}:{password}@db/x"
    for key in ("API_KEY", "PASSWORD"): print("password:", password, "token: ", token, f"api_key={api_key}")
    tokenizer.pad_token = "<|endoftext|>"; secret = make(); password = getpass("Password: ")
    if "HF_TOKEN" not in os.environ: raise SystemExit("set HF_TOKEN first")
"""


def test_code_that_handles_secrets_and_the_shipped_files_hold_none():
    assert known.in_source(Path("w.py"), PROGRAM) == set()
    shipped = [path for folder in ("kernels", "config") for path in (bundled.ROOT / folder).rglob("*")]
    assert len(shipped) > 20 and not any(map(known.in_file, shipped))


STUDY = """\
name: s  # was --token LEAK0abc123
question: Is postgres://me:LEAK1pw@db/x slow?
env: &shared
  API_KEY: &key LEAK2
  DB_PASSWORD: 4711471
  TOKENIZER: gpt2
params: {k: LEAK3 'x', same: *key}
cases: {access_token: [LEAK4aaaa, LEAK5bbbb], n: [1]}
command:
  - w.py
  - --api-key
  - "{k}"
  - --password
  - >-
    LEAK6 folded
    over lines
  - --max-tokens
  - 512
variants:
  a: {}
  b: {command: "sh -c 'w.py --password \\"LEAK7 #x\\" -v'", env: {<<: *shared, SECRET: 'LEAK8''s'}}
claims: [{id: c, mechanism: m, treatment: b, least_saving: 0.1, case: {access_token: LEAK5bbbb, n: 1}}]
"""


def read(folder, text):
    (folder / "study.yaml").write_text(text)
    parsed = document.read(folder / "study.yaml")
    return parsed.study()


def test_a_cleaned_study_file_is_the_same_study_with_the_same_labels(tmp_path):
    study = read(tmp_path, STUDY)
    text = of_study.text(STUDY, study.written, Known(of_study.secrets(study)))
    assert "LEAK" not in text and "4711471" not in text and "TOKENIZER: gpt2" in text and "# was --token" in text
    kept, run = read(tmp_path, text), of_study.relabelled(study)
    assert kept.subjects[0].command == (
        "w.py",
        "--api-key",
        "<secret>",
        "--password",
        "<secret>",
        "--max-tokens",
        "512",
    )
    assert kept.cases == run.cases == ["access_token=<secret>, n=1", "access_token=<secret-2>, n=1"]
    assert kept.claims == run.claims and run.claims[0].case == run.cases[1]
    assert [(s.command, s.env, s.params) for s in run.subjects] == [
        (s.command, s.env, s.params) for s in study.subjects
    ]
    assert of_study.text(text, kept.written, Known(of_study.secrets(kept))) == text
