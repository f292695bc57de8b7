"""Kernels' short names, from the spellings of c++filt, nsys and ncu."""

import pytest
from gpuwhy.analysis.enclosing import unnumbered
from gpuwhy.formats.names import function_name, is_called, kernel_name
from gpuwhy.formats.traces import any_trace
from gpuwhy.formats.traces.trace import Work, column
from hypothesis import given, settings
from hypothesis import strategies as st

SPELLINGS = {
    "norm": [
        "std::enable_if<(((8)>(0)))&&lib::Convert<c10::BFloat16>::exists, void>::type lib::norm<c10::BFloat16, 8>(int)",
        "std::enable_if<T2>(int)0&&lib::Convert<T1>::exists, void>::type lib::norm<c10::BFloat16, (int)8>(T1 *)",
        "std::enable_if<(2)<(4), void>::type norm<float>(float*)",
        "enable_if<T2 < 4, void>::type norm<float>(T1 *)",
        "std::enable_if_t<(1>0), void> norm<float>(float*)",
        "decltype ({parm#1}->f()) norm<float>(float*)",
        "void (anonymous namespace)::norm<float, c10::Half, 4",
        "_ZN12_GLOBAL__N_14normIDF16bLi256ELb1EEEvPT_",
    ],
    "gemvx::kernel": ["std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float, 7>(int)"],
    "cutlass_80_simt_sgemm_64x64_nn": [
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_64x64_nn>(T1::Params)",
        "void Kernel<cutlass_80_simt_sgemm_64x64_nn>(Params)",
        "_ZN7cutlass7Kernel2I30cutlass_80_simt_sgemm_64x64_nnEEvNT_6ParamsE",
    ],
    "vectorized_elementwise_kernel<silu>": [
        "void at::vectorized_elementwise_kernel<4, at::(anonymous namespace)::silu_kernel("
        "at::TensorIteratorBase&)::{lambda()#1}::operator()() const::{lambda(float)#6}, std::array<char*, 2ul> >(int)",
        "void at::vectorized_elementwise_kernel<(int)4, at::<unnamed>::silu_kernel(at::TensorIteratorBase"
        " &)::[lambda() (instance 1)]::operator ()() const::[lambda(long) (instance 2)]>(int, T2)",
    ],
    "reduce_kernel<Mean>": ["void reduce_kernel<512, 1, at::ReduceOp<float, at::MeanOps<float, float>, int, 4>>(T3)"],
    "multi_tensor_apply_kernel<BinaryOpScalar,divides>": [
        "void multi_tensor_apply_kernel<TensorListMetadata<1>, BinaryOpScalarFunctor<float>, std::divides<float>>()"
    ],
    "forall<main#2>": [
        "void forall<main::{lambda(int)#2}>(int, main::{lambda(int)#2})",
        "void forall<main::[lambda(int) (instance 2)]>(int, T1)",
        "_Z6forallIZ4mainEUliE0_EviT_",
    ],
    "each<Shift>": ["void each<Shift::operator<<(int)::{lambda(int)#1}>(int)"],
    "_kernel_agent<saxpy>": [
        "void thrust::core::_kernel_agent<thrust::__parallel_for::ParallelForAgent<thrust::for_each_f<"
        "thrust::device_ptr<float>, thrust::detail::wrapped_function<saxpy_functor, void> >, long>, long>(long)"
    ],
    "_scatter_gather_elementwise_kernel<gather>": [
        "void _scatter_gather_elementwise_kernel<128, _cuda_scatter_gather_internal_kernel<(bool)0, float>::"
        "operator ()<TensorAssign>(long)::[lambda(int) (instance 1)]>(int, T3)"
    ],
    "a|b": ["a|b"],
    "fused-add/1": ["fused-add/1(int)"],
    "fusion.12": ["fusion.12"],
    "[CUDA memset]": ["[CUDA memset]"],
}


@pytest.mark.parametrize(("short", "name"), [(short, name) for short, names in SPELLINGS.items() for name in names])
def test_a_kernel_is_named_for_what_it_does(short, name):
    assert kernel_name(name) == short
    assert is_called(short, short) and is_called(short, function_name(name)) and not is_called(short, "other")


def test_products_that_differ_only_in_their_tiles_keep_apart_in_any_spelling():
    def product(tile, flag="true"):
        return kernel_name(f"void cutlass::device_kernel<GemmUniversal<cute::tuple<cute::C<{tile}>, {flag}>>>(T1)")

    assert product("128") == product("(int)128", "(bool)1") != product("64")
    assert product("128").startswith("cutlass_GemmUniversal_")
    tensile = "Cijk_Alik_Bljk_BBS_BH_Bias_MT32x32x256_MI16x16x1" + "_AFC1" * 60
    assert len({kernel_name(f"{tensile}_WG{group}") for group in (16, 32)}) == 2
    assert kernel_name(tensile).startswith("Cijk_Alik_Bljk_BBS_MT32x32x256_") and len(kernel_name(tensile)) < 40


def test_nsys_and_the_pytorch_profiler_give_one_programs_kernels_the_same_names(real_trace):
    def names(file):
        trace = any_trace.read(real_trace(file))
        kernels = column(trace.work, "name")[column(trace.work, "kind") == Work.KERNEL]
        return {kernel_name(trace.strings[name]) for name in kernels}

    found = names("nsys/h200-7b-generate.sqlite")
    assert found == names("kineto/h200-7b-generate.json.gz")
    assert not found & {"Kernel2", "elementwise_kernel", "vectorized_elementwise_kernel", "reduce_kernel"}


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"<>()[]{} ,#:IEN12", "_Z", "_ZN", "::", "ab", "::type ", "Ul"]), min_size=1).map("".join)
)
def test_any_text_has_a_name(name):
    assert kernel_name(name)


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("step 12", "step #"),
        ("ProfilerStep#3", "ProfilerStep#"),
        ("nn.Module: Linear_3", "nn.Module: Linear_#"),
        ("runs/2/train_1.py(13): step_2", "runs/2/train_1.py(13): step_2"),
        ("<string>(7): <module>", "<string>(7): <module>"),
        ("batch 5 at solver.cu:40", "batch # at solver.cu:40"),
        ("layer(3)", "layer(#)"),
    ],
)
def test_counters_are_folded_and_source_lines_are_not(name, place):
    assert unnumbered(name) == place
