"""Every call of stormpy. Run as a script, it answers a `StormProcess`, so it imports nothing else of ours."""

import ctypes
import os
import pickle
import queue
import signal
import sys
import threading
from array import array
from contextlib import suppress
from typing import Any

import stormpy

stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)  # it would print to standard output


class Storm:
    """Models are kept by name. Arguments and results are plain data."""

    def __init__(self) -> None:
        self.models: dict[str, Any] = {}

    def version(self) -> str:
        return stormpy.__version__

    def forget(self) -> None:
        self.models.clear()
        with suppress(AttributeError, OSError):  # glibc was told to keep its memory
            ctypes.CDLL(None).malloc_trim(0)

    def load(self, name: str, file: str, format: str) -> tuple[bool, int, list[int] | None]:
        """Whether it has intervals, its number of states, and of a flat program the number of each state."""
        self.models.pop(name, None)
        numbers = None
        if format == ".umb":
            model = read_umb(file, actions=False)
        elif format == ".drn":
            model = stormpy.build_model_from_drn[stormpy.Interval](file)
        else:
            program, options = stormpy.parse_prism_program(file), stormpy.BuilderOptions()
            options.set_build_state_valuations()
            options.set_build_all_labels()
            model = stormpy.build_model[stormpy.Interval](program, options=options)
            (variable,) = program.modules[0].integer_variables
            numbers = list(model.state_valuations.get_int64_values(variable.expression_variable))
        self.models[name] = model
        return model.supports_uncertainty, model.nr_states, numbers

    def solve(
        self,
        name: str,
        query: str,
        labels: dict[str, list[int]],
        maximise_intervals: bool,
        iterations: int,
        precision: float = 1e-14,
    ) -> tuple[bytes, bool]:
        """By plain value iteration, to that `precision` or for so many `iterations`. Returns the values, and
        whether it stopped while still above them."""
        model, environment = self.models[name], stormpy.Environment()
        for label, states in labels.items():
            if not model.labeling.contains_label(label):
                model.labeling.add_label(label)
            model.labeling.set_states(label, stormpy.datastructures.BitVector(model.nr_states, states))
        solver, modes = environment.solver().min_max(), stormpy.UncertaintyResolutionMode
        solver.method = stormpy.environments.MinMaxMethod.VALUE_ITERATION
        solver.precision, solver.relative_termination_criterion = stormpy.Rational(precision), query[0] == "R"
        if iterations:
            solver.maximal_number_of_iterations = iterations
        mode = modes.MAXIMIZE if maximise_intervals else modes.MINIMIZE
        result = stormpy.model_checking(
            model,
            stormpy.parse_properties(query)[0],
            uncertainty_resolution_mode=mode if model.supports_uncertainty else None,
            environment=environment,
        )
        too_high = result.has_upper_bounds() and not result.has_lower_bounds()
        return array("d", result.get_value_vector()).tobytes(), too_high

    def build(self, source: str, intervals: bool, output: str) -> None:
        """A PRISM program or a JANI model, as UMB. Storm's own checks would refuse 0.7 + 0.2 + 0.1, so an
        update beyond a range leads to a marked state, and the rows are left to the reader to check."""
        if source.endswith(".jani"):
            description = stormpy.parse_jani_model(source)[0].substitute_constants()
        else:  # simplifying would drop the variables that never change
            description = stormpy.parse_prism_program(source, prism_compatibility=True, simplify=False)
            description = description.substitute_formulas().substitute_constants()
        options = stormpy.BuilderOptions()
        options.set_build_all_labels()
        options.set_build_all_reward_models()
        options.set_build_choice_labels()
        options.set_build_state_valuations()
        options.set_add_out_of_bounds_state()
        number = stormpy.Interval if intervals else float
        write_umb(stormpy.build_model[number](description, options=options), output)


def read_umb(file: str, actions: bool) -> Any:
    options = stormpy.io.UmbImportOptions()
    options.build_state_valuations, options.build_choice_labeling = False, actions
    return stormpy.build_model_from_umb(file, options=options)


def write_umb(model: Any, file: str) -> None:
    options = stormpy.io.UmbExportOptions()
    options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
    stormpy.io.export_to_umb(model, file, options=options)


def _serve() -> None:
    """Requests and replies are pickles on the standard streams, whose other ends only our parent has."""
    replies, storm = os.fdopen(os.dup(1), "wb"), Storm()
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is our parent's to handle
    requests: queue.SimpleQueue[tuple[str, tuple]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:  # the parent has gone, so this ends even within a call
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    reply: tuple[Any, str | None]
    while True:
        method, arguments = requests.get()
        try:
            reply = getattr(storm, method)(*arguments), None
        except Exception as error:
            reply = None, str(error)
        if method != "forget":
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    _serve()
