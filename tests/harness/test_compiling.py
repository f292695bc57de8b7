"""The lines that compile a program's models. The modules are stand-ins."""

from types import SimpleNamespace

from gpuwhy.harness.fixes.unfused_pointwise import Compile


class Chain:
    def forward(self): ...

    def children(self):
        return iter([self])


class Other(Chain):
    def forward(self): ...


def test_a_second_model_with_the_same_forward_is_compiled_for_its_own_shapes():
    models = [SimpleNamespace(module=kind(), is_compiled=False, is_script=False) for kind in (Chain, Other, Chain)]
    library = SimpleNamespace(config=None)
    fix = Compile(SimpleNamespace(models=models, torch=SimpleNamespace(_dynamo=library, _functorch=library)), True, 0.0)
    assert ["dynamic=False" in fix.lines(model)[0] for model in models] == [False, False, True]
