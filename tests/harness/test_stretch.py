"""The statements that become a function must do just what they did in their place."""

import ast
import random
import subprocess
import sys
from textwrap import dedent, indent

import pytest
from gpuwhy import bundled
from gpuwhy.harness.steps import stretch


def found(body, before="", after=""):
    """In a loop of a function, at the line that calls `model`."""
    text = f"{before}def main(model, batches):\n    for x, y in batches:\n{indent(dedent(body), ' ' * 8)}\n{after}"
    return stretch.find(text, next(number for number, line in enumerate(text.split("\n"), 1) if "model(x" in line))


def test_the_function_takes_the_local_variables_and_returns_what_is_used_later():
    taken = found("logits = model(x)  # all\nloss = F.nll(logits,\n    y) / N\nloss.backward()")
    assert taken.function == [
        "def forward_and_loss(model, x, y):",
        "    logits = model(x)  # all",
        "    loss = F.nll(logits,",
        "        y) / N",
        "    return loss",
    ]
    assert (taken.first, taken.last, taken.start, taken.call) == (3, 5, "loss =", "forward_and_loss(model, x, y)")


def test_a_line_may_end_with_a_semicolon():
    assert found("y = model(x);\nloss = f(y);  # mean\nloss.backward();").function[1] == "    y = model(x);"


@pytest.mark.parametrize(
    ("after", "start"),
    [
        ("    print(logits)", "logits, loss ="),
        ("    for x in batches:\n        logits = x\n        print(logits)", "loss ="),
        ("    for x in batches:\n        print(logits)\n        logits = x", "logits, loss ="),
        ("    if batches:\n        logits = 1\n    print(logits)", "logits, loss ="),
        ("    logits += 1", "logits, loss ="),
        ("    del logits", "logits, loss ="),
    ],
)
def test_a_result_is_dropped_only_if_nothing_can_read_it(after, start):
    assert found("logits = model(x)\nloss = f(logits)\nloss.backward()", after=after).start == start


@pytest.mark.parametrize(
    ("then", "returned"),
    [
        (
            "loss.backward()\nright += (out.argmax(1) == y).sum()\nlog(aux)",
            "without_gradients(out), loss, without_gradients(aux)",
        ),
        ("scaler.scale(loss).backward()\nreturn aux.item()", "loss, without_gradients(aux)"),
        ("self.log(aux)\nreturn loss", "loss, without_gradients(aux)"),
        ("if y:\n    loss = loss + aux\nloss.backward()", "out"),
        ("terms.append(aux)\n(loss + sum(terms)).backward()", "out"),
        ("for each in (loss, aux):\n    each.backward()", "out"),
        ("log()\nreturn {'loss': loss, 'aux': aux.float()}", "out"),
    ],
)
def test_only_one_result_keeps_its_gradient_and_it_is_the_only_one_that_needs_it(then, returned):
    assert found(f"out = model(x)\nloss = f(out)\naux = g(out)\n{then}").function[-1] == f"    return {returned}"


def test_a_state_that_the_next_turn_trains_through_is_not_detached():
    assert found("out, state = model(x, state)\nloss += f(out)", after="    loss.backward()") is None


def test_the_logits_of_a_validation_are_not_taken_for_those_of_the_training():
    validation = "    for x in batches:\n        out = net(x)\n        loss = f(out)"
    taken = found("out = model(x)\nloss = f(out)\nloss.backward()\nlog(out)", after=validation)
    assert taken.function[-1] == "    return without_gradients(out), loss"


@pytest.mark.parametrize(
    "later", ["out.retain_grad()", "torch.autograd.grad(loss, out)", "loss.backward(retain_graph=1)", "log(locals())"]
)
def test_there_is_none_where_the_script_may_look_inside(later):
    assert found(f"out = model(x)\nloss = f(out)\nloss.backward()\nif y:\n    {later}") is None


def test_it_ends_before_it_reads_what_a_hook_may_have_set():
    text = "def hook():\n    global extra\nwhile 1:\n    out = model(x)\n    loss = out + extra\n    loss.backward()\n"
    assert stretch.find(text, 4).last == 4


@pytest.mark.parametrize(
    "statement",
    [
        "total = loss.item()",
        "total = float(loss)",
        "self.last = loss",
        "seen[0] = loss",
        "total = (kept := loss)",
        "total = super().scale(loss)",
        "total = self.__scale(loss)",
        "total = loss; print(1)",
        'total = loss, """a\nb"""',
        "loss = loss + extra if y else loss",
        "started = time.time()",
        "if y: loss = 2 * loss",
    ],
)
def test_it_ends_before_a_statement_that_cannot_move_or_need_not(statement):
    assert found(f"loss = f(model(x), y)\n{statement}\nloss.backward()").last == 3


def test_it_ends_where_another_function_may_read_a_variable():
    text = "def penalty():\n    return hidden\nwhile 1:\n    out, hidden = model(x)\n    loss = out + penalty()\n"
    assert stretch.find(text + "    loss.backward()\n", 4).last == 4


@pytest.mark.parametrize("body", ["model(x).backward()", "if y: loss = model(x)\nprint(loss)", "print(model(x))"])
def test_there_is_none_without_a_plain_assignment_that_is_used(body):
    assert found(body) is None


def test_a_name_that_the_file_has_is_not_taken():
    assert found("return model(x)", before="forward_and_loss = 1\n").call == "forward_and_loss_(model, x)"


@pytest.mark.parametrize("in_function", [False, True])
def test_random_loops_give_what_they_gave(in_function):
    draws, moved = random.Random(0), 0
    forms = ["{} = {} + 2 * {}", "{} += {} - {}", "{}, c = divmod({} + {}, 3)", "{} = sum(a + {} for a in (1, {}))"]
    forms += ["seen.append(({}, {}, {}))", "{} = peek() + {} % 7 + {}", "if {} % 2:\n    {} = {}"]
    for _ in range(600):
        lines = [draws.choice(forms).format(*draws.choices("abcd", k=3)) for _ in range(5)]
        lines.insert(draws.randrange(3), "{} = model({})".format(*draws.choices("abcd", k=2)))
        lines.append(f"backward({draws.choice('abcd')})")
        body = "a, b, c, d = 1, 2, 3, 4\ndef peek():\n    return d\nfor _ in range(3):\n"
        body += indent("\n".join(lines), "    ") + f"\nseen.append({draws.choice('abcd')})\n"
        text = f"def main():\n{indent(body, '    ')}main()\n" if in_function else body
        line = next(number for number, each in enumerate(text.split("\n"), 1) if "model(" in each)
        if taken := stretch.find(text, line):
            stretch.replace(tree := ast.parse(text), taken, ast.parse(f"{taken.start} {taken.call}").body[0])
            old, new = ({"seen": [], "model": lambda x: 3 * x, "backward": id} for _ in range(2))
            exec(text, old)
            exec("\n".join([*taken.function, ast.unparse(tree)]).replace("without_gradients", ""), new)
            assert new["seen"] == old["seen"], text
            moved += taken.last > taken.first
    assert moved > 20


SCRIPT = '''\
"""Its docstring."""
from __future__ import annotations
import multiprocessing, sys
def work(): ...
if __name__ == "__main__":
    (child := multiprocessing.get_context("spawn").Process(target=work)).start(), child.join()
    print(child.exitcode, __doc__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path, "as it was")
'''
REWRITING = """\
import ast, os
from gpuwhy.harness.steps import rewriting
def change(tree):
    for node in ast.walk(tree):
        if getattr(node, "value", None) == "as it was":
            node.value = "changed"
if "CHANGES" in os.environ:
    rewriting.on_load(os.environ["CHANGES"], change)
"""


@pytest.mark.parametrize("command", ["src/train.py", "./link.py", "-m src.train"])
def test_a_file_that_is_changed_as_it_loads_starts_as_it_would_have(tmp_path, command):
    (tmp_path / "src").mkdir()
    (script := tmp_path.resolve() / "src/train.py").write_text(SCRIPT)
    (tmp_path / "link.py").symlink_to(script)
    (tmp_path / "sitecustomize.py").write_text(REWRITING)

    def printed(**env):
        env["PYTHONPATH"] = f"{tmp_path}:{bundled.ROOT / 'workflow'}"
        return subprocess.check_output([sys.executable, *command.split(), "-x"], cwd=tmp_path, env=env, text=True)

    assert (usual := printed()).startswith("0 Its docstring.")
    assert printed(CHANGES=str(script)) == usual.replace("as it was", "changed")
