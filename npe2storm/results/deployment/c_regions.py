"""A region as C statements that return whether the point `x` lies in it, as `Region.contains` has it.

Like space/interval_arithmetic.py, they take NaN for undefined. A comparison with it is neither true (1) nor
false (0) but 0.5, so that "and" is the least of two truths and "or" the greatest.
"""

import numpy as np

from npe2storm.errors import InputError
from npe2storm.results.deployment.c_text import number, remark
from npe2storm.space.expression import OPERATIONS, RELATIONS, Expression, Program
from npe2storm.space.inequality import Inequality
from npe2storm.space.regions import Boxes, Region

_UNDEFINED = "isnan({0}) || isnan({1})"
_TIMES = "({0} == 0 && isinf({1})) || ({1} == 0 && isinf({0})) ? 0 : {0} * {1}"
IN_C = {
    **{name: name + "({0})" for name in ("sqrt", "exp", "log", "tanh", "sin", "cos", "tan", "atan")},
    **{sign: _UNDEFINED + " ? 0.5 : {0} " + {"=": "=="}.get(sign, sign) + " {1}" for sign in RELATIONS},
    "abs": "fabs({0})",
    "min": _UNDEFINED + " ? {0} + {1} : fmin({0}, {1})",
    "max": _UNDEFINED + " ? {0} + {1} : fmax({0}, {1})",
    "clip": _UNDEFINED + " || isnan({2}) ? {0} + {1} + {2} : fmin(fmax({0}, {1}), {2})",
    "where": "{0} != 0 ? {1} : {2}",
    "negation": "1 - {0}",
    "both": "fmin({0}, {1})",
    "either": "fmax({0}, {1})",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": _TIMES,
    "divide": "{1} == 0 ? (double)NAN : " + _TIMES.replace("{1}", "(1 / {1})"),
    "power": "{1} == 2 ? {0} * {0} : {1} >= 0 ? pow({0}, {1}) : {0} == 0 ? (double)NAN : 1 / pow({0}, -{1})",
    "real power": "{0} < 0 ? (double)NAN : pow({0}, {1})",
    "minus": "-{0}",
    "count": "{0}",
}


def statements(name: str, region: Region) -> list[str]:
    if isinstance(region, Inequality):
        return _of_program(name, region.expression.program)
    assert isinstance(region, Boxes)
    tests = [
        [f"x[{axis}] >= {number(end)}" for axis, end in enumerate(lo) if end > -np.inf]
        + [f"x[{axis}] <= {number(end)}" for axis, end in enumerate(hi) if end < np.inf]
        for lo, hi in zip(region.lo, region.hi)
    ]
    return [*(f"if ({' && '.join(sides) or 1}) return 1;" for sides in tests), "return 0;"]


def _of_program(name: str, program: Program) -> list[str]:
    """Each value is volatile, so that no compiler fuses two roundings into one."""
    lines = list[str]()
    stack = list[tuple[int, int]]()  # the places in the program at which each operand begins and ends
    for place, item in enumerate(program):
        begin, text = place, f"x[{item}]" if isinstance(item, int) else ""
        if isinstance(item, float):
            text = number(item)
        elif isinstance(item, str):
            count = OPERATIONS[item][0]
            operands, stack = stack[-count:], stack[:-count]
            begin, last = operands[0][0], program[operands[-1][0] : place]
            if item in ("count", "where") and _may_be_undefined(program[begin : operands[0][1] + 1]):
                raise InputError(
                    f"the region {remark(name)} calculates with a condition that may be undefined, which has "
                    "no one value in C; write it with & and |"
                )
            item = "real power" if item == "power" and not _is_whole(last) else item
            text = IN_C[item].format(*(f"v{end}" for _, end in operands))
        lines.append(f"const volatile double v{place} = {text};")
        stack.append((begin, place))
    return [*lines, f"return v{len(program) - 1} > 0.5;"]


def _is_whole(exponent: Program) -> bool:
    is_constant = not any(isinstance(item, int) for item in exponent)
    return is_constant and Expression(exponent, []).over([])[0] % 1 == 0


def _may_be_undefined(program: Program) -> bool:
    return any(
        item in ("sqrt", "log")
        or (item == "divide" and not (isinstance(before, float) and before))
        or (item == "power" and not (isinstance(before, float) and before >= 0 and before % 1 == 0))
        for before, item in zip(program, program[1:])
    )
