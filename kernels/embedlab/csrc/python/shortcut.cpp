// A short way from Python to the dispatcher. A small lookup takes a microsecond, and torch.ops takes several
// to parse its arguments. This parses the ordinary ones, and returns None for any other call.
//
// It names internals of torch's Python bindings, so it is a library of its own, and everything works without
// it.
#include <ATen/EmptyTensor.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>
#include <c10/util/SmallVector.h>

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "common/backend.h"

// From CPython and libtorch_python. Declared here, so that a build needs no Python headers.
extern "C" {
typedef struct _object {
  ssize_t references;
  _object* type;
  c10::TensorImpl* tensor;  // in a tensor, as embedlab_shortcut checks
} PyObject;
struct PyMethodDef {
  const char* name;
  PyObject* (*function)(PyObject* self, PyObject* const* args, ssize_t count);
  int flags;
  const char* doc;
};
extern PyObject _Py_NoneStruct, _Py_TrueStruct, PyBool_Type, PyLong_Type, PyFloat_Type, PyUnicode_Type;
PyObject* PyCFunction_NewEx(PyMethodDef*, PyObject* self, PyObject* module);
const char* PyUnicode_AsUTF8AndSize(PyObject*, ssize_t* size);
PyObject* PyLong_FromVoidPtr(void*);
void* PyLong_AsVoidPtr(PyObject*);
long long PyLong_AsLongLongAndOverflow(PyObject*, int* overflow);
double PyFloat_AsDouble(PyObject*);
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

namespace {

using enum c10::TypeKind;

PyObject* none() {
  Py_IncRef(&_Py_NoneStruct);
  return &_Py_NoneStruct;
}

std::optional<c10::IValue> parse(PyObject* object, const c10::Type& wanted) {
  const c10::TypeKind kind = wanted.kind();
  if (kind == OptionalType && object == &_Py_NoneStruct) return c10::IValue();
  if (kind == OptionalType) return parse(object, *wanted.containedTypes()[0]);
  PyObject* const type = object->type;
  if (kind == TensorType && (type == THPVariableClass || type == ParameterClass)) {
    c10::TensorImpl* const tensor = object->tensor;
    if (!tensor->is_cpu() && !tensor->is_cuda()) return std::nullopt;
    return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor));
  }
  if (type == &PyBool_Type && kind == BoolType) return object == &_Py_TrueStruct;
  if (type == &PyFloat_Type && (kind == FloatType || kind == NumberType)) return PyFloat_AsDouble(object);
  if (type == &PyLong_Type && (kind == IntType || kind == FloatType || kind == NumberType)) {
    int overflow;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return kind == FloatType ? c10::IValue(double(value)) : c10::IValue(value);
  }
  if (type == &PyUnicode_Type && kind == StringType) {
    if (const char* text = PyUnicode_AsUTF8AndSize(object, nullptr)) return std::string(text);
    throw std::invalid_argument("a string argument is not valid Unicode");
  }
  return std::nullopt;
}

// `self` is the address of the op's handle.
PyObject* call(PyObject* self, PyObject* const* args, ssize_t count) try {
  const auto& op = *static_cast<const c10::OperatorHandle*>(PyLong_AsVoidPtr(self));
  const auto& wanted = op.schema().arguments();
  // Torch function modes and the ONNX exporter are handled in Python.
  bool fits = size_t(count) == wanted.size() && op.schema().returns().size() == 1 &&
              !at::impl::torch_function_mode_enabled() &&
              !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer);
  c10::Stack stack;
  stack.reserve(count);
  for (ssize_t k = 0; fits && k < count; ++k) {
    std::optional<c10::IValue> value = parse(args[k], *wanted[k].type());
    fits = value.has_value();
    if (fits) stack.push_back(std::move(*value));
  }
  if (!fits) return none();
  // Dropping the last reference beside Python's own takes the GIL, so these outlast the call.
  const c10::SmallVector<c10::IValue, 12> held(stack.begin(), stack.end());
  {
    const std::unique_ptr<void, decltype(&PyEval_RestoreThread)> without_gil(PyEval_SaveThread(),
                                                                             PyEval_RestoreThread);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);  // one kernel serves every key
  }
  return THPVariable_Wrap(stack[0].toTensor());
} catch (const std::exception&) {
  torch::translate_exception_to_python(std::current_exception());
  return nullptr;
}

}  // namespace

// The Python function for one of the ops in ops.cpp, or None if tensors are laid out otherwise here.
EMBEDLAB_EXPORT PyObject* embedlab_shortcut(const char* name) {
  const at::TensorBase probe = at::detail::empty_cpu({0}, at::kFloat);
  const std::unique_ptr<PyObject, decltype(&Py_DecRef)> wrapped(THPVariable_Wrap(probe), Py_DecRef);
  if (wrapped->type != THPVariableClass || wrapped->tensor != probe.unsafeGetTensorImpl()) return none();
  static PyMethodDef method{"shortcut", call, /*METH_FASTCALL=*/0x80};
  auto* const op = new c10::OperatorHandle(c10::Dispatcher::singleton().findSchemaOrThrow(name, "front"));
  return PyCFunction_NewEx(&method, PyLong_FromVoidPtr(op), nullptr);
}
