"""From formulas to text. Storm and PRISM differ on precedence, so every operand is bracketed."""

from npe2storm.pctl.expressions import Call, show_expression
from npe2storm.pctl.syntax import (
    TRUE,
    And,
    Condition,
    Constant,
    Expectation,
    Filter,
    Formula,
    Iff,
    Label,
    Not,
    Operator,
    Or,
    PathProbability,
    Probability,
    Until,
    negate,
)


def show(formula: Formula) -> str:
    match formula:
        case Constant(value):
            return "true" if value else "false"
        case Label(name):
            return f'"{name}"'
        case Condition(expression):
            return show_expression(expression)
        case Not(operand):
            return f"!{_operand(operand)}"
        case And(parts) | Or(parts) | Iff(parts):
            return {And: " & ", Or: " | ", Iff: " <=> "}[type(formula)].join(map(_operand, parts))
        case Until(stay, goal, negated=True) if stay == TRUE and isinstance(goal, Not):
            return f"G{_window(formula)} {_operand(negate(goal))}"
        case Until():
            return _path(formula)
        case Probability(path):
            return f"P{_test(formula)} [ {_path(path)} ]"
        case PathProbability(path):
            return f"P{_test(formula)} [ {show(path)} ]"
        case Expectation(reward, kind, goal, steps):
            letter = (
                "T" if reward is None else f'R{{"{reward}"}}' if isinstance(reward, str) else f"R{{{reward}}}"
            )
            total = f"F {_operand(goal)}" if goal else f"{kind}{'<=' if kind == 'C' else '='}{steps}"
            return f"{letter}{_test(formula)} [ {total} ]"
        case Filter(operator, operand, states):
            return f"filter({operator}, {show(operand)}, {show(states)})"


def _test(formula: Operator) -> str:
    threshold = formula.threshold
    test = f"{threshold.comparison}{threshold.value!r}" if threshold else "=?"
    return f"{formula.policy or ''}{formula.intervals or ''}{test}"


def _operand(formula: Formula) -> str:
    is_comparison = isinstance(formula, Condition) and isinstance(formula.expression, Call)
    return (
        f"({show(formula)})"
        if is_comparison or isinstance(formula, And | Or | Iff | Until)
        else show(formula)
    )


def _window(path: Until) -> str:
    if path.last is None:
        return f">={path.first}" if path.first else ""
    return f"[{path.first},{path.last}]" if path.first else f"<={path.last}"


def _path(path: Until) -> str:
    if path.stay != TRUE:
        operator = f"{_operand(path.stay)} U{_window(path)}"
    else:
        operator = "X" if path.first == path.last == 1 else f"F{_window(path)}"
    text = f"{operator} {_operand(path.goal)}"
    return f"!({text})" if path.negated else text
