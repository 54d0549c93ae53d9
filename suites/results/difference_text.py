"""Whether a training repeats, and where it first differs, in sentences."""

from suites.model.errors import ComparisonError
from suites.results import step_digests, words
from suites.results.diagnoses import COMPILED, COMPILED_LOOKUP, CURES, Diagnosis, Divergence

_OUTSIDE = (
    "Look for a generator that is not seeded, a clock, the order of a set, or state that an earlier run left."
)
_UNSEEDED = (
    "It repeats only because the diagnosis seeds it. To get that yourself, start the script with "
    "torch.manual_seed(0), random.seed(0) and numpy.random.seed(0)."
)


def repeatability(report: Diagnosis) -> str:
    if found := report.divergence:
        opening = "The training does not repeat bit for bit from the same seed."
        return " ".join([opening, *_difference(found), *[_OUTSIDE] * found.other_inputs, *_cures(report)])
    if report.parameters_only:
        return "Two runs from the same seed reached the same parameters bit for bit."
    steps = report.outcomes[0].compared_steps
    span = f" over {steps} steps" if steps else ""
    sentences = [
        f"Two runs from the same seed gave the same gradients, parameters and optimizer state{span}."
    ]
    if other := report.other_threads:
        run = f"run on {words.count(other.threads, 'thread')}"
        sentences += (
            [f"A {run} did not.", *_difference(other.divergence)]
            if other.divergence
            else [f"So did a {run}."]
        )
    return " ".join([*sentences, *[_UNSEEDED] * bool(report.needs_seed)])


def _difference(found: Divergence) -> list[str]:
    if found.step == 0:
        return [f"The runs differ before their first step, in {found.first_changed}."]
    first = f"The first difference is in step {found.step}" if found.step else "The first difference is"
    changed = f", in {found.first_changed}" if found.first_changed else ""
    known = [f"{first}{changed}."] * bool(found.step)
    if found.op in (COMPILED.op, COMPILED_LOOKUP.op):
        cure = ", which is a lookup" * bool(found.is_lookup)
        return [
            *known,
            f"Two more runs without compiling did not differ, so the likely cause is {found.op}{cure}.",
        ]
    if not found.op:
        if found.other_inputs:
            return ["No op is to blame: the runs get other data, random numbers or state."]
        return [*known, "Two more runs, watched op by op, did not differ, so the cause is unknown."]
    where = f"{first}{':' if found.step else ' in'} {found.op}{_place(found)}."
    if found.other_inputs:
        cause = "That op is not to blame: it was given other values, from outside torch's ops."
    else:
        kind = "a lookup" if found.is_lookup else "not a lookup"
        cause = f"That op gave other bits for the same inputs. It is {kind}."
    return [where, cause]


def _place(found: Divergence) -> str:
    line = f" of the call at {found.line}" if found.backward else f" at {found.line}"
    module = f", in module {found.module}" if found.module else ""
    return words.one_line(", in the backward" * found.backward + line * bool(found.line) + module)


def _cures(report: Diagnosis) -> list[str]:
    """Each was tried in two runs of its own."""
    sentences = []
    for row in (row for row in report.outcomes if row.remedy in CURES and row.status != "skipped"):
        if row.reproducible is not None:
            span = f" over {row.compared_steps} steps" if row.compared_steps else ""
            sentences.append(
                f"With {row.remedy}, two runs {f'agreed{span}' if row.reproducible else 'still differed'}."
            )
    return sentences


def compare(base: Diagnosis, head: Diagnosis) -> tuple[bool, list[str]]:
    """Whether two diagnoses saw the same bits, and the lines that say where they did not."""
    sides = {"base": base, "head": head}
    for side, report in sides.items():
        if not report.digests:
            raise ComparisonError(
                f"the {side} is from an earlier version, which kept no digests. Diagnose again"
            )
    if not set(base.digests[0]) & set(head.digests[0]):
        raise ComparisonError(
            "the two diagnoses are of different models: no parameter has the same name in both"
        )
    lines = [
        f"{side.capitalize()}: {words.one_line(own.name)} on {own.machine}" for side, own in sides.items()
    ]
    steps = min(len(base.digests), len(head.digests)) - 1
    if not (parted := step_digests.first_difference(base.digests, head.digests)):
        return True, [
            *lines,
            f"Every gradient, parameter and state is the same, bit for bit, over {steps} steps.",
        ]
    step, name = parted
    ours, theirs = base.digests[step], head.digests[step]
    when = f"in step {step}" if step else "before the first step"
    lonely = [
        f", which only the {side} has"
        for side, other in (("base", theirs), ("head", ours))
        if name not in other
    ]
    lines.append(f"The first difference is {when}, in {name}{''.join(lonely)}.")
    differing = sum(ours.get(each) != theirs.get(each) for each in ours | theirs)
    lines.append(f"At that point {differing} of {len(ours | theirs)} digests differ.")
    lines += [
        f"The {side} does not repeat on its own machine either, so it may differ by chance."
        for side, report in sides.items()
        if not report.reproducible
    ]
    return False, lines
