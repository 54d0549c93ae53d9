// A short way from Python to the dispatcher, for ordinary tensors.
//
// A small lookup takes about a microsecond. Checking its tensors in Python and parsing them in torch.ops
// takes four. These functions do both jobs, and return None for whatever functional.py must convert or
// refuse.
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/util/Exception.h>

#include <exception>
#include <utility>

#include "torch/derivatives.h"

// From CPython's stable ABI and from libtorch_python. Declared here, so that a build needs no Python headers.
extern "C" {
typedef struct _object PyObject;
struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* args, ssize_t count);
  int flags;
  const char* doc;
};
extern PyObject _Py_NoneStruct;
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
PyObject* PyObject_Type(PyObject*);
PyObject* PyObject_GetAttr(PyObject*, PyObject* name);
PyObject* PyUnicode_InternFromString(const char*);
void* PyLong_AsVoidPtr(PyObject*);
long long PyLong_AsLongLong(PyObject*);
void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
}
extern PyObject *THPVariableClass, *ParameterClass;
PyObject* THPVariable_Wrap(const at::TensorBase&);
namespace torch {
void translate_exception_to_python(const std::exception_ptr&);
}

namespace embedlab {
namespace {

constexpr int kFastCall = 0x80;  // METH_FASTCALL
PyObject* const kNone = &_Py_NoneStruct;

PyObject* declined() { return Py_IncRef(kNone), kNone; }

// Undefined, unless it is a dense Tensor or Parameter on a device whose kernels are loaded.
Tensor ordinary(PyObject* object) {
  PyObject* const type = PyObject_Type(object);
  Py_DecRef(type);
  if (type != THPVariableClass && type != ParameterClass) return {};
  static PyObject* const name = PyUnicode_InternFromString("_cdata");
  PyObject* const address = PyObject_GetAttr(object, name);
  if (!address) throw std::bad_alloc();
  Tensor tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
      static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address))));
  Py_DecRef(address);
  const bool fits = tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
                    !tensor.is_quantized() && has_backend(tensor.device());
  return fits ? std::move(tensor) : Tensor();
}

bool holds_indices(const Tensor& tensor) {
  return tensor.defined() && (tensor.scalar_type() == at::kLong || tensor.scalar_type() == at::kInt);
}

template <class Op>
PyObject* without_gil(Op op) {
  Tensor out;
  std::exception_ptr failure;
  void* const thread = PyEval_SaveThread();
  try {
    out = op();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  PyEval_RestoreThread(thread);
  if (failure) std::rethrow_exception(failure);
  return THPVariable_Wrap(out);
}

// (weight, input, offsets or None, flags)
PyObject* pool(PyObject* const* args) {
  const Tensor table = ordinary(args[0]), indices = ordinary(args[1]);
  const OptionalTensor offsets = args[2] == kNone ? OptionalTensor() : ordinary(args[2]);
  const int64_t flags = PyLong_AsLongLong(args[3]);
  if (!table.defined() || table.dim() != 2 || !holds_indices(indices)) return declined();
  if (offsets && !(holds_indices(*offsets) && offsets->dim() == 1)) return declined();
  if (flags & kBags && indices.dim() != (offsets ? 1 : 2)) return declined();
  return without_gil([&] { return op::pool(table, {}, indices, offsets, {}, -1, flags); });
}

// (input, dim, index, flags)
PyObject* gather(PyObject* const* args) {
  const Tensor source = ordinary(args[0]), index = ordinary(args[2]);
  const int64_t dim = PyLong_AsLongLong(args[1]), flags = PyLong_AsLongLong(args[3]);
  if (!source.defined() || !index.defined()) return declined();
  return without_gil([&] { return op::gather(source, dim, index, flags); });
}

template <PyObject* (*Body)(PyObject* const*)>
PyObject* entry(PyObject*, PyObject* const* args, ssize_t count) {
  try {
    TORCH_CHECK_TYPE(count == 4, "a shortcut takes four arguments");
    // A torch function mode sees only calls that go through torch.ops.
    return at::impl::torch_function_mode_enabled() ? declined() : Body(args);
  } catch (const std::exception&) {
    torch::translate_exception_to_python(std::current_exception());
    return nullptr;
  }
}

}  // namespace
}  // namespace embedlab

// The caller holds the GIL.
EMBEDLAB_EXPORT PyObject* embedlab_shortcut(bool gathers) {
  using namespace embedlab;
  static PyMethodDef methods[] = {{"pool", entry<pool>, kFastCall}, {"gather", entry<gather>, kFastCall}};
  return PyCFunction_NewEx(&methods[gathers], nullptr, nullptr);
}
