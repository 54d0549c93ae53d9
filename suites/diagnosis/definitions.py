"""Whether a file defines `build` and `step`, read from its source. None of it runs, nor what it imports."""

import ast
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from suites.model.errors import UsageError

_ARGUMENTS = {"build": 0, "step": 2}
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LITERALS = (ast.Constant, ast.JoinedStr, ast.List, ast.Tuple, ast.Dict)
_NO_FUNCTIONS = (*_LITERALS, ast.BinOp, ast.UnaryOp, ast.For, ast.AugAssign, ast.Import)


def require_build_and_step(path: Path) -> None:
    """A training script given by mistake would run to its end, and might overwrite its checkpoints."""
    try:
        tree = ast.parse(path.read_bytes(), path)
        faults = [_fault(name, list(_bindings(tree, name, path, [path]))) for name in _ARGUMENTS]
    except (SyntaxError, ValueError, OSError) as error:
        raise UsageError(f"--model {path} cannot be read as Python: {error}") from error
    if fault := next(filter(None, faults), None):
        raise UsageError(
            f"--model {path} must define build() and step(model, optimizer); {fault}. It was not run. "
            "Define, assign or import both by name at the top level, outside `if __name__ == '__main__'`"
        )


def _fault(name: str, bindings: list[ast.AST]) -> str | None:
    # `None` is the usual placeholder for a function that comes later, or whose import failed.
    given = [node for node in bindings if not (isinstance(node, ast.Constant) and node.value is None)]
    if not given:
        return f"it has no {name}"
    if isinstance(given[-1], _NO_FUNCTIONS):
        return f"its {name} is not a function"
    if not any(_may_take(node, _ARGUMENTS[name]) for node in given):
        return f"its {name} takes other arguments"
    return None


def _may_take(node: ast.AST, count: int) -> bool:
    if not isinstance(node, (*_FUNCTIONS, ast.Lambda)) or getattr(node, "decorator_list", None):
        return True
    most = len(node.args.posonlyargs) + len(node.args.args)
    enough = most - len(node.args.defaults) <= count and all(node.args.kw_defaults)
    return enough and (count <= most or node.args.vararg is not None)


def _bindings(node: ast.AST, name: str, path: Path, seen: list[Path]) -> Iterator[ast.AST]:
    """What gives the module's `name` a value, in source order: an assigned expression, or a statement.

    `node` is in `path`. `seen` holds the user's file, and then those that its star imports have led to.
    """
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            if node.name == name:
                yield node
            if not any(isinstance(line, ast.Global) and name in line.names for line in node.body):
                return
        case ast.If() if ast.unparse(node.test) in _MAIN_GUARDS:
            children = list(node.orelse)
        case ast.Assign():
            for target in node.targets:
                yield from _assigned(target, node.value, name)
        case ast.AnnAssign() if node.value:
            yield from _assigned(node.target, node.value, name)
        case ast.For() | ast.AugAssign():  # as a counter of steps is
            yield from _assigned(node.target, node, name)
        case ast.ImportFrom() if node.names[0].name == "*":
            yield from _starred(node, name, path, seen)
        case ast.ImportFrom() | ast.Import():
            yield from (node for alias in node.names if (alias.asname or alias.name) == name)
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _bindings(child, name, path, seen)


def _assigned(target: ast.AST, value: ast.AST, name: str) -> Iterator[ast.AST]:
    if isinstance(target, ast.Name) and target.id == name:
        yield value
    elif isinstance(target, ast.Tuple | ast.List):
        values = value.elts if isinstance(value, ast.Tuple | ast.List) else [value] * len(target.elts)
        for part, its_value in zip(target.elts, values, strict=False):
            yield from _assigned(part, its_value, name)


def _starred(node: ast.ImportFrom, name: str, path: Path, seen: list[Path]) -> Iterator[ast.AST]:
    """Those of `from module import *`. Given a dotted name, `find_spec` would run its packages."""
    first, *rest = (node.module or "__init__").split(".")
    if node.level:
        spec = PathFinder.find_spec(first, [str(path.joinpath(*[".."] * node.level).resolve())])
    else:
        spec = find_spec(first) or PathFinder.find_spec(first, [str(seen[0].parent)])
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec and (source := Path(spec.origin or "")).suffix == ".py" and source not in seen:
        seen.append(source)
        yield from _bindings(ast.parse(source.read_bytes(), source), name, source, seen)
