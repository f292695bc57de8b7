import os
import re
import subprocess

import pytest
from gpuwhy import bundled
from gpuwhy.cli.main import main
from gpuwhy.collect.build import HARNESS_INCLUDE
from gpuwhy.study import document, starter
from gpuwhy.toolchain import gpu, nvrtc
from in_process import plan_study, run_through
from support.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "mes études [1]")
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PATH", project.env["PATH"])
    monkeypatch.setattr(gpu, "find", lambda: None)
    return project


def study(path):
    read = document.read(path)
    return read.study()


def gate_of(project, file="study.yaml"):
    plan = plan_study({"study": file, "results": "results", "evidence": "live"})
    run_through(plan, "gate")
    (path,) = plan.results.glob("live/gate/*/*/gate.json")
    return project.json(path.absolute())


def test_each_word_of_the_command_reaches_the_program_as_it_was_given(project):
    words = [
        "no",
        "12.10",
        "1e-8",
        "",
        "a b",
        "a: #b",
        "{x}",
        "$HOME",
        "--",
        "-",
        "it's",
        '"',
        "\\",
        "é\n\x85😀",
        "~",
        "*",
    ]
    project.write("train me.py", f"import sys; sys.exit(sys.argv[1:] != {words!r})")
    assert main(["init", "--", "python3", "train me.py", *words]) == 0
    written = study(project.folder / "study.yaml")
    assert (written.name, written.device, written.variants) == ("train-me", "cpu", ["baseline"])
    assert gate_of(project)["status"] == "none"


def test_with_a_gpu_it_is_a_cuda_study(project, monkeypatch):
    monkeypatch.setattr(gpu, "find", lambda: gpu.Gpu("Synthetic GPU", "1.0", "13.0", "sm_90"))
    assert main(["init", "--", "true"]) == 0
    assert study(project.folder / "study.yaml").device == "cuda"


def test_its_commented_settings_work_once_uncommented(project):
    project.write("w.py", "import os; print(f'loss 0.25\\n{os.getpid()} ms/step')")
    main(["init", "--", "python3", "w.py"])
    project.edit("study.yaml", "# gate", "gate")
    project.edit("study.yaml", "# metric", "metric")
    assert gate_of(project)["status"] == "passed"


def test_a_program_of_the_folders_makefile_gets_its_build(project):
    project.write("Makefile", "other:\napp: src/main.c\n\tcc -o app src/main.c\nlibk.so:\n\ttouch $@\n")
    project.write("src/main.c", "int main() { return 0; }")
    assert main(["init", "--", "./app"]) == 0
    (subject,) = study(project.folder / "study.yaml").subjects
    assert (subject.build.outputs, subject.sources) == (("app", "libk.so"), ("src/**/*.c",))
    assert gate_of(project)["status"] == "none"


@pytest.mark.parametrize("name", ["study.yaml", "work.py"])
def test_it_overwrites_nothing_and_then_writes_nothing(project, capsys, name):
    project.write(name, "mine")
    assert main(["init"]) == 2
    assert f"{name} already exists" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in project.folder.iterdir()} == {name: "mine"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--", "no-such-program"], "check its name and PATH"),
        (["--", "w.py"], "put its interpreter"),
        (["-o", "../s.yaml", "--", "python3", "w.py"], "run init there"),
        (["--name", "a\n", "--", "true"], "name must be letters"),
        (["--name", "../up", "--", "true"], "name must be letters"),
        (["--template", "cupy", "--", "true"], "not both"),
        (["--template", "cpp", "--device", "cpu"], "runs only on a GPU"),
    ],
)
def test_bad_input_gets_its_remedy(project, capsys, arguments, words):
    project.write("w.py", "")
    assert main(["init", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert not (project.folder / "study.yaml").exists()


def test_the_plain_template_passes_its_gate(project):
    assert main(["init"]) == 0
    assert gate_of(project)["status"] == "passed"


def test_the_pytorch_template_passes_its_gate_under_the_python_that_has_pytorch(project, torch_python, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(torch_python), prepend=os.pathsep)  # noqa: PTH120
    assert main(["init", "--template", "pytorch"]) == 0
    assert gate_of(project)["status"] == "passed"


@pytest.mark.parametrize("template", ["cupy", "triton", "cpp"])
def test_a_gpu_template_is_a_cuda_study_and_says_that_there_is_no_gpu(project, capsys, template):
    assert main(["init", "--template", template]) == 0
    assert study(project.folder / "study.yaml").device == "cuda"
    assert "no GPU here" in capsys.readouterr().err


def test_the_cupy_templates_kernel_compiles(tmp_path):
    source = re.search(r'SOURCE = """(.*?)"""', (starter.TEMPLATES / "cupy/work.py").read_text(), re.DOTALL)[1]
    (tmp_path / "k.cu").write_text(source)
    assert nvrtc.compile_cubin(tmp_path / "k.cu", ["-arch=sm_90"])[0]


def test_the_cpp_template_passes_its_own_check_on_a_fake_runtime(tmp_path):
    text = re.sub(
        r"(\w+)<<<(.*)>>>", r"fake::launch(\1, \2, 0, &fake::stream)", (starter.TEMPLATES / "cpp/work.cu").read_text()
    )
    includes = [f"-I{bundled.ROOT / 'tests/support/fake_cuda'}", f"-I{HARNESS_INCLUDE}"]
    compiler = ["g++", "-std=c++17", "-xc++", *includes, "-", "-o", tmp_path / "work"]
    subprocess.run(compiler, input=text.encode(), check=True)
    assert b'"passed": true' in subprocess.run([tmp_path / "work", "1100", "32"], capture_output=True).stdout
