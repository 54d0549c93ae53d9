"""Each file of the bindings includes the headers of torch that it uses.

torch drops indirect includes between releases, so a file that leans on one stops compiling for new users.
"""

import re
from pathlib import Path

import pytest
import torch

import embedlab

CSRC = Path(embedlab.__file__).parent / "csrc"
BINDINGS = sorted(path for folder in ("torch", "python") for path in (CSRC / folder).rglob("*.*"))
OPS = Path(torch.__file__).parent / "include/ATen/ops"
HEADERS = {
    "ATen/Context.h": r"at::globalContext",
    "ATen/EmptyTensor.h": r"at::detail::empty_\w+",
    "ATen/ExpandUtils.h": r"at::is_expandable_to",
    "ATen/MemoryOverlap.h": r"at::(MemOverlap|has_internal_overlap|get_overlap_status)",
    "ATen/Parallel.h": r"at::(get_num_threads|in_parallel_region)",
    "ATen/TensorSubclassLikeUtils.h": r"at::isTensorSubclassLike",
    "ATen/WrapDimUtils.h": r"at::maybe_wrap_dim",
    "ATen/core/DimVector.h": r"at::DimVector",
    "ATen/core/LegacyTypeDispatch.h": r"at::AutoDispatchBelow",
    "ATen/core/List.h": r"c10::List\b",
    "ATen/core/dispatch/Dispatcher.h": r"c10::(Dispatcher|\w*OperatorHandle)",
    "ATen/core/function_schema.h": r"c10::FunctionSchema",
    "ATen/core/grad_mode.h": r"at::GradMode",
    "ATen/core/ivalue.h": r"c10::IValue",
    "ATen/core/stack.h": r"c10::Stack|torch::jit::(last|drop)",
    "ATen/detail/CUDAHooksInterface.h": r"getCUDAHooks",
    "ATen/native/Resize.h": r"at::native::resize_output",
    "ATen/record_function.h": r"at::(RecordFunction|hasCallbacks)",
    "c10/core/DeviceGuard.h": r"c10::DeviceGuard",
    "c10/core/InferenceMode.h": r"c10::InferenceMode",
    "c10/core/SymIntArrayRef.h": r"c10::SymIntArrayRef",
    "c10/util/Exception.h": r"TORCH_CHECK|TORCH_INTERNAL_ASSERT|c10::(Warning|\w*Error)",
    "c10/util/SmallVector.h": r"c10::SmallVector",
    "c10/util/accumulate.h": r"c10::multiply_integers",
    "torch/csrc/autograd/functions/utils.h": r"autograd::(set_history|compute_requires_grad)",
    "torch/library.h": r"TORCH_LIBRARY|torch::(Library|CppFunction)",
    "algorithm": r"std::(ranges::\w+_of|min|max|fill|stable_sort)\b",
    "array": r"std::array",
    "atomic": r"std::atomic",
    "memory": r"std::(make_unique|\w+_ptr<)",
    "mutex": r"std::(mutex|lock_guard)",
    "numeric": r"std::iota",
    "optional": r"std::(optional|nullopt)",
    "string": r"std::string\b",
    "tuple": r"std::(tuple|tie)\b",
    "utility": r"std::(move|pair|exchange|\w*index_sequence)\b",
    "vector": r"std::vector",
}


def missing(text):
    code = re.sub(r"//.*", "", text)
    needed = {header for header, names in HEADERS.items() if re.search(names, code)}
    needed |= {f"ATen/ops/{op}.h" for op in re.findall(r"\bat::(\w+)\(", code) if (OPS / f"{op}.h").exists()}
    return sorted(needed - set(re.findall(r"#include <(.+)>", code)))


@pytest.mark.parametrize("path", BINDINGS, ids=lambda path: path.name)
def test_a_file_includes_what_it_uses(path):
    assert missing(path.read_text()) == []


def test_a_missing_header_is_noticed():
    text = "#include <ATen/ops/real.h>\nat::zeros(c10::multiply_integers(at::real(x).sizes()));"
    assert missing(text) == ["ATen/ops/zeros.h", "c10/util/accumulate.h"]
