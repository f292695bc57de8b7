"""A held program sees its own changes to files, and nobody else does. Each runs in a process of its own."""

import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest
from gpuwhy import bundled
from gpuwhy.harness import held

# Other versions of Python to try, as paths with spaces between them.
PYTHONS = [sys.executable, *os.environ.get("GPUWHY_TEST_PYTHONS", "").split()]


def snapshot(root):
    """Any edit changes a ctime, and so does a new name in a folder."""
    return {
        path: (path.lstat().st_ctime_ns, path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in (root, *root.rglob("*"))
    }


@pytest.fixture
def user(tmp_path):
    """The user's project, beside a folder of theirs that it links to."""
    root = tmp_path / "user"
    for name in ("project/a/a/a", "project/a/b", "project/b/c", "project/ckpt/last.pt", "project/log", "disk/a"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"old {name}")
    (root / "project/c").symlink_to("../disk")
    (root / "project/b/a").symlink_to("../a/b")
    (root / "project/latest").symlink_to("ckpt/last.pt")
    return root / "project"


@pytest.fixture
def run(tmp_path, user):
    """Runs code in the project, held, and checks that the user's files are as they were. Gives what it printed."""
    site, passing = tmp_path / "site", tmp_path / "passing"
    site.mkdir()
    passing.mkdir()
    hold = f"from gpuwhy.harness import held\nheld.hold({str(tmp_path / 'shadow')!r}, [{str(passing)!r}])\n"
    (site / "sitecustomize.py").write_text(hold)
    env = {"PYTHONPATH": f"{site}:{bundled.ROOT / 'workflow'}", "TMPDIR": str(passing), "PYTHONDONTWRITEBYTECODE": ""}

    def running(code, python=sys.executable):
        before = snapshot(user.parent)
        code = "import os, shutil, subprocess, sys\nfrom pathlib import Path\n" + textwrap.dedent(code)
        done = subprocess.run([python, "-c", code], cwd=user, env=os.environ | env, capture_output=True, text=True)
        assert snapshot(user.parent) == before
        assert done.returncode == 0, done.stderr
        return done.stdout

    return running


RANDOM_OPERATIONS = """
import glob, io, random, stat
from functools import partial

def write(path, mode, opener=open):
    with opener(path, mode) as file:
        file.write(b"step %d" % step)

def at(call, path):
    folder = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
    try:
        return call(os.path.basename(path), dir_fd=folder)
    finally:
        os.close(folder)

def inside(path):
    return (os.path.realpath(path) + "/").startswith(top + "/")

def name():
    return "/".join(rng.choice(["a", "a", "b", "b", "c", "d", ".."]) for _ in range(rng.choice([1, 1, 2, 2, 3])))

def view(folder):
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                yield entry.name, list(view(entry.path))
            else:
                seen = attempt(entry.is_dir), attempt(Path(entry).read_bytes), attempt(os.readlink, entry)
                yield entry.name, seen, stat.S_IMODE(entry.stat(follow_symlinks=False).st_mode)

def attempt(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return type(error).__name__, error.errno

ONE = [
    *(partial(write, mode=mode) for mode in ("wb", "ab", "r+b", "xb")), partial(write, mode="w", opener=io.FileIO),
    os.mkdir, os.mkdir, os.makedirs, os.remove, os.rmdir, shutil.rmtree, os.chdir, partial(os.truncate, length=3),
    partial(at, os.mkdir), partial(at, os.unlink), lambda path: Path(path).touch(), lambda path: os.mkdir(path + "/"),
    lambda path: os.path.isfile(path) and os.chmod(path, 0o700), lambda path: sorted(os.listdir(path)),
    lambda path: sorted(glob.glob(path + "/*")), lambda path: os.path.relpath(os.path.realpath(path), top),
]
TWO = [os.rename, os.rename, os.replace, os.link, shutil.copy2, lambda a, b: os.symlink(a.replace("..", "c"), b)]
for seed in range(SEEDS):
    rng, top = random.Random(seed), f"{ROOT}/{seed}"
    os.chdir(f"{top}/project")
    for step in range(60):
        call = rng.choice(ONE + TWO * 2)
        names = [name() for _ in range(1 + (call in TWO))]
        is_above = (os.getcwd() + "/").startswith(os.path.realpath(names[-1]) + "/")
        removes_own_folder = is_above and call in (os.rmdir, shutil.rmtree, os.rename, os.replace)
        if not removes_own_folder and all(inside(part) for each in names for part in (each, *Path(each).parents)):
            print(seed, step, (ONE + TWO).index(call), names, attempt(call, *names), list(view(top)))
"""


@pytest.mark.parametrize("python", PYTHONS)
def test_random_operations_look_as_they_do_on_a_real_copy(run, user, tmp_path, python):
    seeds = int(os.environ.get("GPUWHY_TEST_SEEDS", 8))
    for seed in range(seeds):
        shutil.copytree(user.parent, tmp_path / f"copy/{seed}", symlinks=True)
    shutil.copytree(tmp_path / "copy", user / "trees", symlinks=True)
    start = f"import os, shutil\nfrom pathlib import Path\nSEEDS = {seeds}\n"
    real = subprocess.check_output([python, "-c", f"{start}ROOT = '{tmp_path}/copy'{RANDOM_OPERATIONS}"], text=True)
    seen = run(f"{start}ROOT = '{user}/trees'{RANDOM_OPERATIONS}", python)
    assert real.count("\n") > 30 * seeds
    for expected, line in zip(real.splitlines(), seen.splitlines(), strict=True):
        assert line == expected, f"\n{line}\n{expected}"


@pytest.mark.parametrize("python", PYTHONS)
def test_the_standard_librarys_ways_to_write_are_held(run, python):
    code = """
        import io, logging, pickle, py_compile, tarfile, tempfile
        Path("latest").write_text("new")
        assert Path("ckpt/last.pt").read_text() == "new"
        with tempfile.NamedTemporaryFile(dir="ckpt", delete=False) as file, tempfile.TemporaryFile(dir="."):
            file.write(b"newer")
        os.replace(file.name, "ckpt/last.pt")
        assert os.listdir(b"ckpt") == [b"last.pt"] and Path("latest").read_text() == "newer"
        with tempfile.NamedTemporaryFile(dir="."), tempfile.TemporaryDirectory(dir="a") as folder:
            shutil.copytree("b", folder, dirs_exist_ok=True)
        logging.basicConfig(filename="log", format="%(message)s")
        logging.error("!")
        assert open("log").read() == "old project/log!\\n" and open("log").name == "log"
        with open("a/b") as file:
            os.fchmod(file.fileno(), 0o600)
            os.utime(file.fileno(), (1, 2))
            assert isinstance(file.buffer.raw, io.FileIO)
        assert (os.stat("a/b").st_mode & 0o777, os.stat("a/b").st_mtime) == (0o600, 2)
        with tarfile.open("all.tar", "w") as archive:
            archive.add("a")
        tarfile.open("all.tar").extractall("b/out")
        assert Path("b/out/a/a/a").read_text() == "old project/a/a/a"
        Path("made.py").write_text("")
        py_compile.compile("made.py", doraise=True)
        assert pickle.loads(pickle.dumps([open, os.stat])) == [open, os.stat]
        try:
            open("b/out/missing/file", "w")
        except FileNotFoundError as error:
            print(error.filename)
    """
    assert run(code, python) == "b/out/missing/file\n"


def test_passing_paths_are_real_but_links_out_of_them_are_held(run, tmp_path):
    run("""
        passing = Path(os.environ["TMPDIR"])
        (passing / "link").symlink_to(Path("log").absolute())
        (passing / "link").write_text("new")
        os.link("a/b", passing / "hard")
        (passing / "hard").write_text("new")
        os.rename("ckpt", passing / "ckpt")
        (passing / "new").write_text("moved")
        os.replace(passing / "new", "b/c")
        assert [Path(name).read_text() for name in ("log", "b/c")] == ["new", "moved"] and not os.path.exists("ckpt")
        open("/dev/stdout", "w").close()
    """)
    assert sorted(path.name for path in (tmp_path / "passing").iterdir()) == ["ckpt", "hard", "link"]
    assert (tmp_path / "passing/ckpt/last.pt").read_text() == "old project/ckpt/last.pt"


def test_processes_share_their_changes_and_only_one_makes_a_new_name(run):
    code = """
        import multiprocessing
        def race(_):
            won = 0
            for number in range(50):
                try:
                    open(f"ckpt/{number}", "x").close()
                    won += 1
                except FileExistsError:
                    pass
                with open("log", "a") as file:
                    file.write("!")
            return won
        with multiprocessing.get_context("fork").Pool(3) as pool:
            print(sum(pool.map(race, range(3))), open("log").read().count("!"))
    """
    assert run(code).split() == ["50", "150"]


def test_subprocesses_start_in_a_folder_that_the_program_made(run, user):
    code = """
        os.makedirs("out/run")
        Path("out/child.py").write_text("import os; print(os.getcwd(), open('../../log').read(), open('made').read())")
        subprocess.run("printf shell > made", shell=True, cwd="out/run", check=True)
        os.chdir("out/run")
        subprocess.run([sys.executable, "../child.py"], check=True)
    """
    assert run(code) == f"{user}/out/run old project/log shell\n"


def test_only_installed_packages_get_bytecode(run, user, tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "library.py").touch()
    (user / "model.py").touch()
    run(f"""
        sys.path.append("{installed}")
        import library, model
        Path("generated.py").write_text("x = 1")
        import generated
        assert generated.x == 1 and not os.path.exists("__pycache__")
    """)
    assert len(list(installed.glob("__pycache__/library.*.pyc"))) == 1


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_is_changed_only_for_the_program(run, user, journal):
    with closing(sqlite3.connect(user / "runs.db")) as database:
        database.executescript(f"pragma journal_mode = {journal}; create table runs (n); insert into runs values (1)")
    code = """
        import sqlite3
        def total():
            return sqlite3.connect("file:runs.db?mode=ro", uri=True).execute("select sum(n) from runs").fetchone()[0]
        print(total())
        sqlite3.connect(Path("runs.db")).executescript("insert into runs values (2)")
        sqlite3.dbapi2.connect("file:new.db", uri=True).execute("create table other (n)")
        print(total(), os.path.getsize("new.db") > 0)
    """
    assert run(code).split() == ["1", "3", "True"]


def test_numpy_and_pytorch_save_and_load(run, torch_python):
    code = """
        import numpy as np, torch
        os.mkdir("out")
        np.save("out/x", np.arange(3))
        np.arange(3).tofile("a/b")
        np.memmap("log", mode="r+")[:3] = list(b"new")
        torch.from_file("log", shared=True, size=4, dtype=torch.uint8)[3] = ord("!")
        assert np.load("out/x.npy", mmap_mode="r")[2] == np.fromfile("a/b", int)[2] == 2
        assert Path("log").read_text() == "new!project/log"
        for path in ("latest", Path("out/new.pt"), "../disk/new.pt"):
            torch.save({"w": torch.ones(2)}, path)
            assert torch.load(path)["w"].sum() == torch.load(path, mmap=True)["w"].sum() == 2
        torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), "ckpt/traced.pt")
        assert torch.jit.load("ckpt/traced.pt")(-torch.ones(1)) == 0
    """
    run(code, torch_python)


def test_safetensors_is_given_the_shadows_path(run, user):
    """The stand-in opens its files through the C library, as the real one does."""
    (user / "safetensors.py").write_text(
        "import ctypes, os\n"
        "def serialize_file(data, filename, metadata=None):\n"
        "    os.write(ctypes.CDLL(None).creat(os.fsencode(filename), 0o600), data)\n"
        "class safe_open:\n"
        "    def __init__(self, filename, framework):\n"
        "        self.data = os.read(ctypes.CDLL(None).open(os.fsencode(filename), 0), 99)\n"
    )
    run("""
        from safetensors import safe_open, serialize_file
        serialize_file(b"new", "latest")
        assert safe_open(filename=Path("ckpt/last.pt"), framework="pt").data == b"new"
    """)


def test_arrow_reads_back_what_python_wrote_as_hugging_faces_datasets_does(run):
    run("""
        import pyarrow
        Path("../disk/cache.arrow").write_bytes(b"new")
        assert pyarrow.memory_map("../disk/cache.arrow").read() == b"new"
        assert pyarrow.input_stream(Path("c/cache.arrow")).read() == b"new"
        pyarrow.memory_map("../disk/a", mode="r+").write(b"new")
        assert Path("../disk/a").read_text() == "new disk/a"
    """)


def test_caches_leave_out_any_that_holds_the_users_folder(tmp_path):
    home = tmp_path / "home"
    env = {"HOME": str(home), "HF_HOME": "hf", "TORCH_HOME": "~", "TRITON_CACHE_DIR": "..", "CUDA_CACHE_PATH": ""}
    found = held.caches(env, f"{tmp_path}/work/project")
    assert found == [*(f"{home}/.{name}" for name in ("cache", "cupy", "nv", "triton")), f"{tmp_path}/work/project/hf"]
    found = held.caches({"HOME": str(home)}, f"{home}/.cache/project")
    assert f"{home}/.cache" not in found and f"{home}/.cache/huggingface" in found
