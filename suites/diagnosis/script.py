"""An unchanged training script, which is paused after each optimizer step.

The script runs as a greenlet: it has a stack of its own, but shares the thread, and so every mode and hook,
with the code that measures it. It is never unwound. Its process is killed, so that no `finally` runs.
"""

import functools
import gc
import multiprocessing
import os
import runpy
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NoReturn

import torch
from greenlet import getcurrent, greenlet
from torch import nn
from torch.optim import Optimizer

from suites.diagnosis import files
from suites.diagnosis.command import ONE_RANK, Command
from suites.diagnosis.remedies import Remedy
from suites.diagnosis.subject import Subject
from suites.inputs import watching
from suites.model.errors import Failed, UsageError
from suites.results import words

FEWEST_STEPS = 6  # two to warm up, three to time and one to weigh

_paused: list[greenlet] = []  # one that nothing refers to would be unwound


@dataclass(frozen=True)
class Script:
    command: Command
    capped: bool = False  # whether timed runs too must stay within the steps that are compared
    scratch: Path | None = None  # a folder of the diagnosis's
    # How many optimizers it makes before its first step; a remedy's lines run after the last of them.
    optimizers: int | None = None
    is_script: ClassVar[bool] = True

    def start(self, remedy: Remedy) -> Subject:
        return Running(self, remedy)


class Running(Subject):
    """Paused once it has its optimizers. Where their number is not yet known, paused after its first step."""

    loaded = False  # a script may read a checkpoint after it has made its optimizer

    def __init__(self, script: Script, remedy: Remedy) -> None:
        super().__init__(remedy)
        self._script, self._caller, self._pid = script, getcurrent(), os.getpid()
        self._greenlet = greenlet(self._main)
        self._made: list[weakref.ref[Optimizer]] = []
        self._leader: Optimizer | None = None  # the first to step; its steps are the script's
        self._depth = 0  # of calls of step() within each other
        self._others: set[int] = set()  # the optimizers that have stepped since the leader last did
        self._remedy = remedy
        assert script.scratch
        self._files = files.Guard(script.scratch)
        self._files.install()
        multiprocessing.current_process()._config["tempdir"] = str(script.scratch)  # type: ignore[attr-defined]
        _paused.append(self._greenlet)
        self._watch_optimizers()
        self._refuse_ranks()
        self._resume()
        if self._leader:
            self.taken = 1
        if not self._made:
            raise UsageError("the script's optimizer was loaded or copied, so its model cannot be found")
        remedy.apply(self.model, self.optimizer)

    @property
    def learned(self) -> Script:
        return replace(self._script, optimizers=len(self._made))

    @property
    def is_running(self) -> bool:
        """Whether the caller is the script itself, and not one of its forks, such as a DataLoader's."""
        return getcurrent() is self._greenlet and os.getpid() == self._pid

    def halt(self, error: Exception) -> NoReturn:
        """Called from within the script, which stays where it is. Its step raises `error`."""
        self._caller.switch(error)
        raise AssertionError("a halted script is never resumed")

    def _step(self) -> None:
        self._resume()

    def _resume(self) -> None:
        if error := self._greenlet.switch():
            raise error

    def _main(self) -> BaseException:
        """Returns only if the script ends, and then why that is too early."""
        command = self._script.command
        sys.argv = [command.target, *command.arguments]
        sys.path.insert(0, str(Path.cwd() if command.is_module else Path(command.target).resolve().parent))
        try:
            if command.is_module:
                runpy.run_module(command.target, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(str(Path(command.target).absolute()), run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                print(ending.code if isinstance(ending.code, str) else "", file=sys.stderr, end="")
                code = ending.code if isinstance(ending.code, int) else 1
                return Failed("crashed", f"it exited with code {code} after {self._progress()}")
        except BaseException as error:
            return error
        if self.taken >= FEWEST_STEPS:
            return Failed("crashed", f"it ended after {self._progress()}. Pass --steps {self.taken} or fewer")
        if self.taken:
            return Failed(
                "crashed", f"it ended after {self._progress()}, and at least {FEWEST_STEPS} are needed"
            )
        return Failed("crashed", "it ended without calling step() of a torch.optim.Optimizer")

    def _progress(self) -> str:
        return words.count(self.taken, "optimizer step")

    def _watch_optimizers(self) -> None:
        """torch's step hooks will not do: they run inside a loop over the hooks, which we then change."""
        hooked, seen = Optimizer.profile_hook_step, set[type]()

        def new(kind: type, *_: Any, **__: Any) -> Any:
            if kind not in seen:
                seen.add(kind)
                kind.__init__ = self._reporting(kind, kind.__init__)  # type: ignore[misc]
            return object.__new__(kind)

        Optimizer.__new__ = staticmethod(new)  # type: ignore[method-assign, assignment]
        Optimizer.profile_hook_step = staticmethod(lambda step: self._pausing(hooked(step)))  # type: ignore[method-assign, assignment]

    def _reporting(self, kind: type, initialise: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(initialise)
        def wrapper(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            # A framework's wrapper has no groups of its own.
            if type(optimizer) is kind and "param_groups" in vars(optimizer) and not self._leader:
                self._was_made(optimizer)

        return wrapper

    def _was_made(self, optimizer: Optimizer) -> None:
        self._made.append(weakref.ref(optimizer))
        optimizer.register_load_state_dict_post_hook(self._after_loading)
        if self._script.optimizers in (None, len(self._made)):
            self._find_model()
        if self._script.optimizers == len(self._made):
            self._caller.switch()

    def _after_loading(self, _: Optimizer) -> None:
        """A checkpoint's settings have replaced the remedy's."""
        if self._leader or len(self._made) < (self._script.optimizers or 0):
            return
        self._note_place("loaded the optimizer's state")
        if self._remedy.lines:
            self._remedy.apply(self.model, self.optimizer)

    def _note_place(self, event: str) -> None:
        line = watching.lines_of(watching.callers())
        self.where = f"Each remedy's lines ran right after the script {event}, at {line}.{self._model_is}"

    def _find_model(self) -> None:
        self.optimizer = None  # or we would keep one alive that the script has dropped
        gc.collect()
        optimizers = [optimizer for reference in self._made if (optimizer := reference())]
        held = [p for optimizer in optimizers for group in optimizer.param_groups for p in group["params"]]
        roots = [getattr(root, "_orig_mod", root) for root in _outermost_owners(held)]  # torch.compile's
        owned = {parameter for root in roots for parameter in root.parameters()}
        parts = [*roots, *[nn.ParameterDict()] * any(p not in owned for p in held)]
        for number, loose in enumerate(p for p in held if p not in owned):
            parts[-1]._parameters[f"tensor {number + 1}"] = loose
        self.model = parts[0] if len(parts) == 1 else nn.ModuleList(parts)
        self.optimizer = optimizers[0] if len(optimizers) == 1 else optimizers
        kinds = words.listing(type(root).__name__ for root in roots) if roots else ""
        model = f"the {kinds}" if len(parts) == 1 else f"a torch.nn.ModuleList of the {kinds}"
        self._model_is = f" There `model` is {model}." if roots else ""
        self._note_place("made its optimizer")

    def _pausing(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @torch.compiler.disable
        def after(optimizer: Optimizer) -> None:
            if not self._leader or id(optimizer) in self._others:  # as when a second phase has its own
                self._leader = optimizer
            self._others.add(id(optimizer))
            if optimizer is self._leader and os.getpid() == self._pid:
                self._others.clear()
                self._files.training = True
                self._caller.switch()

        @functools.wraps(step)
        def wrapper(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            self._depth += 1
            try:
                result = step(optimizer, *args, **kwargs)
            finally:
                self._depth -= 1
            if not self._depth:
                after(optimizer)
            return result

        return wrapper

    def _refuse_ranks(self) -> None:
        """Ranks that the script starts would train to the end, unseen."""

        def refuse() -> NoReturn:
            self.halt(UsageError(f"the script starts several ranks. {ONE_RANK}"))

        def join(*args: Any, **kwargs: Any) -> Any:
            if max(kwargs.get("world_size") or 0, int(os.environ.get("WORLD_SIZE") or 0)) > 1:
                refuse()
            return joining(*args, **kwargs)

        for module in (torch.multiprocessing, sys.modules["torch.multiprocessing.spawn"]):
            module.spawn = module.start_processes = lambda *_, **__: refuse()  # type: ignore[attr-defined]
        if torch.distributed.is_available():
            joining = torch.distributed.init_process_group
            torch.distributed.init_process_group = join


def _outermost_owners(parameters: list[torch.Tensor]) -> list[nn.Module]:
    """The modules that own any of these, and lie in no other. They come in the order of their parameters."""
    places = {id(parameter): place for place, parameter in enumerate(parameters)}
    modules = [o for o in gc.get_objects() if issubclass(type(o), nn.Module) and "_modules" in vars(o)]
    inner = {id(child) for module in modules for child in module._modules.values()}
    owners = [
        (min(own), -len(own), module)
        for module in modules
        if id(module) not in inner
        and (own := {places[id(p)] for p in module.parameters() if id(p) in places})
    ]
    roots, covered = [], set[int]()
    for *_, module in sorted(owners, key=lambda owner: owner[:2]):
        # A loss, say, may only borrow a part of the model.
        if (own := {id(p) for p in module.parameters()} & places.keys()) - covered:
            roots.append(module)
            covered |= own
    return roots
