"""From formulas to text. Storm and PRISM differ on precedence, so every operand is bracketed."""

from npe2storm.pctl.syntax import TRUE, And, Constant, Formula, Iff, Label, Not, Or, Probability, Until


def show(formula: Formula) -> str:
    match formula:
        case Constant(value):
            return "true" if value else "false"
        case Label(name):
            return f'"{name}"'
        case Not(operand):
            return f"!{_operand(operand)}"
        case And(parts) | Or(parts) | Iff(parts):
            return {And: " & ", Or: " | ", Iff: " <=> "}[type(formula)].join(map(_operand, parts))
        case Probability(path, policy, intervals, threshold):
            test = f"{threshold.comparison}{threshold.value!r}" if threshold else "=?"
            return f"P{policy or ''}{intervals or ''}{test} [ {_path(path)} ]"


def _operand(formula: Formula) -> str:
    return f"({show(formula)})" if isinstance(formula, And | Or | Iff) else show(formula)


def _path(path: Until) -> str:
    if path.last is None:
        window = f">={path.first}" if path.first else ""
    else:
        window = f"[{path.first},{path.last}]" if path.first else f"<={path.last}"
    if path.stay != TRUE:
        operator = f"{_operand(path.stay)} U{window}"
    else:
        operator = "X" if path.first == path.last == 1 else f"F{window}"
    text = f"{operator} {_operand(path.goal)}"
    return f"!({text})" if path.negated else text
