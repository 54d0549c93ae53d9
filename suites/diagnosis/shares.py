"""Where a step's time goes. A clock is charged to one lookup at a time, or to none, as the step runs."""

import timeit
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from suites.diagnosis import lookups
from suites.inputs import watching
from suites.inputs.watching import Lookup

Site = tuple[str, str]  # its name, and its op
Account = tuple[Site, str] | None  # with one of results.diagnoses.PARTS

_WATCHING: Account = ("", ""), "watching"
DATA: Account = ("", ""), "data"  # the step waits for a DataLoader
_SET_GRAD = Tensor.grad.__set__  # type: ignore[union-attr]
_BACKWARDS = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


@dataclass
class Table:
    """A parameter that is looked up."""

    site: Site
    tied: bool = False  # something other than an embedding adds to its gradient
    accumulates: bool = False  # a backward found a gradient already there


@dataclass
class Watched:
    """One step's lookups."""

    step_s: float = 0.0  # less what the watching cost
    seconds: dict[Account, float] = field(default_factory=lambda: defaultdict(float))
    calls: Counter[Site] = field(default_factory=Counter)
    tables: dict[Tensor, Table] = field(default_factory=dict)
    on_stock: set[Site] = field(default_factory=set)
    calls_model: bool = False  # itself, and not only its parts or methods


def watch(
    model: nn.Module,
    run: Callable[[], object],
    synchronize: Callable[[], None],
    tables: dict[Tensor, Table] | None = None,
) -> Watched:
    """Runs one step. The optimizer is called once more for each table, so use a model that can be spared.

    The `tables` of an earlier step let a `zero_grad` be charged that comes before the first lookup.
    """
    cost_per_call_s = _watching_cost_s()
    with ExitStack() as hooks, (clock := _Clock(model, synchronize, hooks)):
        clock.found.tables.update(tables or {})
        hooks.enter_context(register_optimizer_step_pre_hook(clock.before_update))
        hooks.enter_context(register_optimizer_step_post_hook(clock.restore_gradients))
        hooks.enter_context(model.register_forward_pre_hook(clock.note_model))
        for kind, method in ((DataLoader, "__iter__"), (_BaseDataLoaderIter, "__next__")):
            hooks.enter_context(patch.object(kind, method, clock.waiting(getattr(kind, method))))
        synchronize()
        started = perf_counter()
        run()
        synchronize()
        elapsed = perf_counter() - started
    found = clock.found
    if DATA in found.seconds:
        found.seconds[DATA] = max(0, found.seconds[DATA] - clock.fetched * cost_per_call_s)
    elapsed -= found.seconds.pop(_WATCHING, 0) + (clock.passed + clock.fetched) * cost_per_call_s
    found.step_s = max(elapsed, sum(found.seconds.values()))
    return found


def _watching_cost_s() -> float:
    """What it costs a call that is no lookup to pass the clock."""
    probe = torch.empty(0, device="cpu")
    with _Clock(nn.Module(), lambda: None, ExitStack()):
        watched = min(timeit.repeat(probe.dim, number=100, repeat=5))
    return (watched - min(timeit.repeat(probe.dim, number=100, repeat=5))) / 100


class _Clock(TorchFunctionMode):
    def __init__(self, model: nn.Module, synchronize: Callable[[], None], hooks: ExitStack) -> None:
        super().__init__()
        self.found, self._synchronize, self._hooks = Watched(), synchronize, hooks
        self._names = {module: name for name, module in model.named_modules()}
        self._nodes: dict[Node, tuple[Site, bool]] = {}  # each lookup's, and whether it is one of ours
        self._hidden: dict[Tensor, Tensor | None] = {}
        self._account: Account = None
        self._since = 0.0
        self.passed = 0  # calls that were no lookups
        self.fetched = 0  # calls within a DataLoader

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if self._account:  # within a table's update or a DataLoader, whose workers never leave this account
            self.fetched += self._account == DATA
            return func(*args, **kwargs)
        if lookup := lookups.recognise(func, args, kwargs):
            return self._look_up(lookup, lambda: func(*args, **kwargs))
        self.passed += 1
        if func in _BACKWARDS:
            self._charge(_WATCHING)
            self._follow(tree_leaves(args[0] if args else kwargs))
            self._charge(None)
        elif func == _SET_GRAD and (table := self.found.tables.get(args[0])):
            self._charge((table.site, "update"))  # freeing a table's gradient can take milliseconds
        try:
            return func(*args, **kwargs)
        finally:
            self._charge(None)

    def note_model(self, *_: Any) -> None:
        self.found.calls_model = True

    def waiting(self, fetch: Callable[..., Any]) -> Callable[..., Any]:
        def charged(*args: Any) -> Any:
            before = self._account
            self._charge(DATA)
            try:
                return fetch(*args)
            finally:
                self._charge(before)

        return charged

    def before_update(self, optimizer: torch.optim.Optimizer, args: tuple, kwargs: dict) -> Any:
        # LBFGS has no update of one parameter alone.
        if self._account or isinstance(optimizer, torch.optim.LBFGS):
            return None
        if not (closure := args[1] if len(args) > 1 else kwargs.get("closure")):
            return self._update_tables(optimizer)

        def then_update() -> Any:  # as under Lightning, where the closure computes the gradients
            loss = closure()
            self._update_tables(optimizer)
            return loss

        return args[:1], kwargs | {"closure": then_update}

    def _update_tables(self, optimizer: torch.optim.Optimizer) -> None:
        """Steps each table alone, and then hides its gradient from the step that the user called."""
        held = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        gradients = {parameter: parameter.grad for parameter in held}
        for parameter in held:
            parameter.grad = None
        for parameter in held:
            if table := self.found.tables.get(parameter):
                self._charge((table.site, "update"))
                parameter.grad = self._hidden[parameter] = gradients.pop(parameter)
                optimizer.step()
                parameter.grad = None
                self._charge(None)
        for parameter, gradient in gradients.items():
            parameter.grad = gradient

    def restore_gradients(self, *_: Any) -> None:
        while self._hidden and not self._account:
            parameter, gradient = self._hidden.popitem()
            parameter.grad = gradient

    def _charge(self, account: Account) -> None:
        if account != self._account:
            self._synchronize()
            now = perf_counter()
            if self._account:
                self.found.seconds[self._account] += now - self._since
            self._account, self._since = account, now

    def _look_up(self, lookup: Lookup, call: Callable[[], Any]) -> Any:
        self._charge(_WATCHING)
        site = watching.site(lookup, self._names, with_caller=True), lookup.op
        self._charge((site, "forward"))
        try:
            result = call()
        finally:
            self._charge(None)
        self.found.calls[site] += 1
        if not lookup.ours:
            self.found.on_stock.add(site)
        if lookup.terms is None and lookup.learns and lookup.table.is_leaf:
            self.found.tables.setdefault(lookup.table, Table(site))
        output = result[0] if isinstance(result, tuple) else lookup.table if result is None else result
        if output.grad_fn:
            self._nodes[output.grad_fn] = site, lookup.ours
        return result

    def _follow(self, roots: list[Any]) -> None:
        """Has every node of the coming backward start the clock that it is charged to."""
        waiting = [root.grad_fn for root in roots if isinstance(root, Tensor) and root.grad_fn]
        seen, ours = set(waiting), set()
        while waiting:
            node = waiting.pop()
            site, is_ours = self._nodes.get(node, (None, False))
            for source in (source for source, _ in node.next_functions if source):
                if table := self._table_of(source):
                    table.tied |= not (site and site[1].startswith("embedding"))
                    table.accumulates |= source.variable.grad is not None  # type: ignore[attr-defined]
                    # A hook would turn accumulate=True off, so our accumulation counts as backward.
                    if is_ours:
                        ours.add(source)
                    elif site:  # autograd adds up a table's several gradients right after each node
                        self._hooks.enter_context(node.register_hook(self._starter((site, "accumulation"))))
                if source not in seen:
                    seen.add(source)
                    waiting.append(source)
        for node in seen - ours:
            account: Account = (self._nodes[node][0], "backward") if node in self._nodes else None
            account = (table.site, "accumulation") if (table := self._table_of(node)) else account
            self._hooks.enter_context(node.register_prehook(self._starter(account)))

    def _table_of(self, node: Node) -> Table | None:
        return self.found.tables.get(node.variable) if hasattr(node, "variable") else None

    def _starter(self, account: Account) -> Callable[..., None]:
        return lambda *_: self._charge(account)
