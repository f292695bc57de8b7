"""An edit of the user's source is judged by what `patch` makes of it, and by Python's own parser."""

import ast
import codecs
import random
import subprocess
from types import SimpleNamespace

import pytest
from gpuwhy.harness.fixes.unfused_optimizer import FusedOptimizer
from gpuwhy.harness.steps import places, variables
from gpuwhy.harness.steps.edits import Edits
from gpuwhy.harness.steps.naming import Naming
from gpuwhy.harness.steps.source import Source
from gpuwhy.report import trial_text


@pytest.fixture
def edited(tmp_path):
    """Gives the file as `patch -p0` leaves it, or None where the edit found no place."""

    def editing(text, edit, name="train.py"):
        (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        found = edit(source := Source(str(path)))
        if not found:
            assert source.diff(name) == b""
            return None
        subprocess.run(["patch", "-p0", "--batch", "--quiet"], cwd=tmp_path, input=source.diff(name), check=True)
        return path.read_bytes().decode()

    return editing


def before_loop(source, text, line, new):
    statement = Naming("model", variables.around(tree := ast.parse(text), line), [tree]).statement()
    return statement and source.add_before(statement, [new])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("Loader()", "Loader(workers=2)"),
        ("a.Loader(é, workers=0)", "a.Loader(é, workers=2)"),
        ("Loader(data,)", "Loader(data,workers=2)"),
        ("Loader(data, **rest)", "Loader(data, **dict(rest, workers=2))"),
        ("Loader(\n\t(data)  # a, b\n)", "Loader(\n\t(data),  # a, b\n\tworkers=2,\n)"),
        ("Loader(each for each in data)", None),
        ("Loader(a), Loader(b)", None),
        ("make(data)", None),
    ],
)
def test_a_keyword_is_written_in_the_calls_own_layout(edited, call, expected):
    text = edited(f"x = {call}\n", lambda source: source.set_keywords(1, "Loader", {"workers": 2}, ()))
    assert text == (expected and f"x = {expected}\n")


@pytest.mark.parametrize("call", ["optim=chosen", "optim=chosen or 'sgd'", "**dict(optim=chosen)"])
@pytest.mark.parametrize(("chosen", "used"), [("adamw_torch", "adamw_torch_fused"), ("adafactor", "adafactor")])
def test_an_option_still_chooses_another_optimizer_for_trainer(edited, call, chosen, used):
    text = f"from builtins import dict as Arguments\nmade = Arguments({call})\n"
    wanted, usual = {"optim": "adamw_torch_fused"}, FusedOptimizer.in_place_of
    text = edited(text, lambda source: source.set_keywords(2, "Arguments", wanted, (), in_place_of=usual))
    exec(text, names := {"chosen": chosen})
    assert names["made"] == {"optim": used}


def test_an_argument_that_came_through_a_mapping_is_not_passed_twice(edited):
    def edit(source):
        return all(source.set_keywords(1, "dict", each, {"workers"}) for each in ({"workers": 2}, {"pin": True}))

    text = edited("dict(size=1, **(rest or {}))\n", edit)
    assert eval(text, {"rest": {"workers": 0, "last": 3}}) == {"size": 1, "workers": 2, "last": 3, "pin": True}
    assert not edited("dict(**rest, **more)\n", edit)


def test_two_calls_in_one_line_are_both_edited_where_both_ran(edited):
    text = edited("fit(Loader(a), Loader(b))\n", lambda source: source.set_keywords(1, "Loader", {"n": 2}, (), seen=2))
    assert text == "fit(Loader(a, n=2), Loader(b, n=2))\n"


def test_a_call_that_is_edited_twice_has_each_keyword_once(edited):
    def edit(source):
        return all(source.set_keywords(1, "Loader", wanted, ()) for wanted in ({"a": 1}, {"a": 1, "b": 2}))

    assert edited("Loader(data)\n", edit) == "Loader(data, a=1, b=2)\n"


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("# Train.\nfor x in y:\n    model(x)\n", 3, "new()\n# Train.\nfor x in y:\n    model(x)\n"),
        ("for model in y:\n\twhile x:\n\t\tmodel(x)\n", 3, "for model in y:\n\tnew()\n\twhile x:\n\t\tmodel(x)\n"),
        ('s = """\n# text"""\nmodel(x)\n', 3, 's = """\n# text"""\nnew()\nmodel(x)\n'),
        ("if a:\n    pass\nelif model(x):\n    pass\n", 3, None),
        ("model = make(); model(x)\n", 1, None),
    ],
)
def test_lines_go_before_the_outermost_loop_that_keeps_its_model(edited, text, line, expected):
    assert edited(text, lambda source: before_loop(source, text, line, "new()")) == expected


def test_functions_at_the_top_are_two_lines_apart_and_none_is_there_twice(tmp_path):
    (path := tmp_path / "train.py").write_text("import torch\nx = 1\n")
    source = Source(str(path))
    for name in "fgf":
        assert source.add_after_imports(["", f"def {name}(): ...", ""])
    assert source.add_after_imports(["new()"])
    added = [line[1:] for line in source.diff("train.py").decode().splitlines()[3:] if line[0] == "+"]
    assert added == ["", "", "def f(): ...", "", "", "def g(): ...", "", "", "new()"]


def test_two_models_that_are_let_go_at_once_need_one_collection(edited):
    def edit(source):
        return all(source.add_right_after(1, [*first, "gc.collect()"]) for first in (["import gc"], []))

    assert edited("del a, b\n", edit) == "del a, b\nimport gc\ngc.collect()\n"


def test_no_lines_go_where_they_might_never_run(edited):
    text = "class A:\n    def __init__(self):\n        return\n"
    assert not edited(text, lambda source: source.add_to_constructor(1, ["new()"]))


def test_a_helper_inside_a_constructor_may_return(edited):
    text = "class A:\n    def __init__(self):\n        def make():\n            return 1\n        self.a = make()\n"
    assert edited(text, lambda source: source.add_to_constructor(1, ["new()"])) == text + "        new()\n"


def test_a_name_may_hold_a_space_and_the_last_line_may_have_no_end(edited):
    text = edited("import torch", lambda source: source.add_after_imports(["new()"]), "my train.py")
    assert text == "import torch\n\nnew()\n"


@pytest.mark.parametrize("text", [b"# coding: latin-1\nx = '\xe9', Loader(a)\n", b"y = 1\rx = Loader(a)\r", b"\n(\n"])
def test_a_file_whose_places_are_uncertain_is_left_alone(edited, text):
    assert not edited(text, lambda source: source.set_keywords(2, "Loader", {"workers": 2}, ()))


def _script(draw):
    """A > stands for one level of indent."""
    pick = draw.choice
    imports = pick(["import torch, gc", "from torch import (\n>nn,\n)", '"""Text."""\nimport gc\nimport torch as t'])
    arguments = draw.sample(["size=(8)", "name='é)#'", "workers=0", "**rest"], draw.randrange(5))
    arguments = pick([[], ["data"], ["(a, b)"], ["*parts"]]) + arguments
    between, first, last = pick([(", ", "", ""), (",\n>", "\n>", "\n"), (",  # ),\n>", "", "  # é,\n")])
    call = f"Loader({first}{between.join(arguments)}{pick(['', ',']) * bool(arguments)}{last})"
    collect = pick(["gc.collect()", "if x:\n>>gc.collect()", "if x: gc.collect()", "gc.collect(\n>)  # é"])
    step = pick(["model(x)", "y = [\n>>model(x),\n>]", "with a:\n>>model(x)"])
    loop = "for x in loader:\n>" + "\n>".join(draw.sample([step, collect], 2))
    owner = "class Net:\n>def __init__(self):\n>>self.a = (\n1)"
    text = "\n".join([imports, *draw.sample([f"loader = {call}", loop, owner], 3)]) + pick(["", "\n", "\n\n"])
    return text.replace(">", pick(["\t", "  ", "    "])).replace("\n", pick(["\n", "\r\n"]))


def _called(tree):
    called = (ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call))
    return sorted(name for name in called if name != "dict")


def test_whatever_the_layout_the_patch_applies_and_makes_just_the_edits(edited):
    draw = random.Random(19)
    for _ in range(150):
        text = _script(draw)

        def edit(source, text=text):
            def line(word):
                return text[: text.index(word)].count("\n") + 1

            return all(
                (
                    source.add_after_imports(["first()"]),
                    before_loop(source, text, line("model("), "second()"),
                    source.add_to_constructor(line("class"), ["third()"]),
                    source.set_keywords(line("Loader("), "Loader", {"workers": 2, "pin": True}, ()),
                    source.remove(line("gc.collect"), r"gc.collect\(\s*\)"),
                )
            )

        mark = draw.choice([b"", codecs.BOM_UTF8])
        new = edited(mark + text.encode(), edit).encode()
        compile(new, "train.py", "exec")
        tree = ast.parse(new)
        assert _called(tree) == ["Loader", "first", "model", "second", "third"], text
        keywords = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.keyword)}
        had = {ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.keyword)}
        keywords = {"**rest" if each.startswith("**dict(rest, ") else each for each in keywords}
        assert keywords == had - {"workers=0"} | {"workers=2", "pin=True"}, text
        order = [ast.unparse(each) for each in tree.body]
        assert order[order.index("second()") + 1].startswith("for "), text
        assert any(each.startswith("class") and each.endswith("\n        third()") for each in order), text
        assert new.startswith(mark) and new.count(b"\r") == new.count(b"\n") * ("\r" in text), text


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("del x; gc.collect(); y = 1  # free", "del x; y = 1  # free"),
        ("gc.collect(); empty_cache(); del x", "del x"),
        ("del x; gc.collect(); empty_cache()", "del x"),
        ("gc.collect(); del x; empty_cache()", "del x"),
        ("if i: gc.collect(); del x", "if i: del x"),
        ("if i: gc.collect(); empty_cache()", "pass"),
        ("if torch.cuda.is_available(): empty_cache()\n    del x", "del x"),
        ("if next(counter): gc.collect()", "if next(counter): pass"),
        ("if i: gc.collect()\n    else: del x", "if i: pass\n    else: del x"),
    ],
)
def test_a_call_is_removed_from_a_line_of_several_statements(edited, line, expected):
    def edit(source):
        return any([source.remove(2, r"gc.collect\(\)"), source.remove(2, r"empty_cache\(\)")])

    assert edited(f"for i in steps:\n    {line}\n", edit) == f"for i in steps:\n    {expected}\n"


@pytest.mark.parametrize(
    ("files", "options"),
    [
        (["train.py"], "-p0"),
        (["train.py", "../my code/data.py"], "-p0 -d .."),
        (["../data.py", "../../code/train.py"], "-p0 -d ../.."),
        (["link.py"], "-p0"),
        (["linked/data.py"], "-p0 -d .."),
    ],
)
def test_the_printed_command_patches_a_file_wherever_it_is(tmp_path, files, options):
    folder = tmp_path / "runs" / "first"
    for each in (folder, folder / "../my code", tmp_path / "code"):
        each.mkdir(parents=True)
    (folder / "link.py").symlink_to("train.py")
    (folder / "linked").symlink_to("../my code")
    (tmp_path / "alias").symlink_to(folder)
    (tmp_path / "unchanged.py").write_text("x = 1\n")
    edits = Edits(str(tmp_path / "alias"))
    edits.remove(places.Site(str(tmp_path / "unchanged.py"), 1), "collect", "Remove it")
    for file in files:
        (folder / file).write_text("Loader()\n")
        edits.set_keywords(places.Site(str(folder / file), 1), "Loader", {"n": 2}, {}, 1)
    (tmp_path / "a.patch").write_bytes(edits.patch())
    command = trial_text.patch_command(SimpleNamespace(patch="a.patch", changes=edits.changes().decode()), tmp_path)
    assert command.startswith(f"patch {options} < ")
    subprocess.run(command, shell=True, cwd=folder, check=True)
    assert [(folder / file).read_text() for file in files] == ["Loader(n=2)\n"] * len(files)


def test_a_library_in_a_folder_of_any_name_is_not_the_users_to_edit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    texts = {"train.py": "", "loops/fit.py": "", "loops-1.0.dist-info/RECORD": "loops/fit.py,sha256=0,0\n"}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [places.is_users(str(tmp_path / name)) for name in ("train.py", "loops/fit.py")] == [True, False]


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        ("import torch.nn as nn\nnn.x()\nimport torch\n", "run()\n"),
        ("import torch\n", "import sys; sys.path.append('..')\nrun()\n"),
        ("import torch;  # all\n", "run()\n"),
        ("import torch as th\n", "for _ in x: run()\nimport json\n"),
    ],
)
def test_lines_at_the_top_come_after_pytorch_has_its_name_and_before_the_loop(edited, head, tail):
    assert edited(head + tail, lambda source: source.add_after_imports(["new()"])) == f"{head}\nnew()\n{tail}"
