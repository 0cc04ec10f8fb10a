"""A policy's C code, compiled with warnings as errors and called from Python."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

WARNINGS = "-Wall -Wextra -pedantic -Wconversion -Wshadow -Wdouble-promotion -Wmissing-prototypes -Werror"
# The optimiser may fuse multiplications with additions, and that must change nothing.
FLAGS = f"-std=c99 -O1 -fexpensive-optimizations -march=native -ffp-contract=fast {WARNINGS}".split()
DRIVER = """
#include "brake.h"
void drive(long, long, const double *, const double *, const double *, int *, double *, unsigned char *);
void drive(long runs, long steps, const double *state, const double *wanted, const double *applied,
           int *action, double *input, unsigned char *allowed) {
    for (long run = 0, at = 0; run < runs; run++) {
        brake_controller c;
        brake_begin(&c);
        for (long step = 0; step < steps; step++, at++) {
            const double *x = state + at * BRAKE_STATES;
            double *u = input + at * BRAKE_INPUTS;
            (void)applied;
            APPLIED
            action[at] = wanted ? FILTER : brake_step(&c, x, u);
            for (int i = 0; i < BRAKE_ACTIONS; i++) *allowed++ = c.allowed[i];
        }
    }
}
"""


def compile_c(*arguments):
    if not (compiler := shutil.which("cc")):
        pytest.skip("there is no C compiler")
    done = subprocess.run([compiler, *FLAGS, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]


class Deployed:
    def __init__(self, policy, folder):
        source, header = policy.save(folder / "brake.c")
        self.actions, text = policy.actions, header.read_text()
        tell = "{ const double *v = applied + at * BRAKE_INPUTS; if (*v == *v) brake_applied(&c, v); }"
        tell *= "brake_applied" in text
        wanted = "wanted + at * BRAKE_INPUTS, u" if self.actions.input_names else "(int)wanted[at]"
        driver = DRIVER.replace("APPLIED", tell).replace("FILTER", f"brake_filter(&c, x, {wanted})")
        (folder / "driver.c").write_text(driver)
        library = ["-lm"] if "-lm" in text else []
        compile_c("-shared", "-fPIC", source, folder / "driver.c", "-o", folder / "brake.so", *library)
        self.library = ctypes.CDLL(str(folder / "brake.so"))

    def __call__(self, states, wanted=None, applied=None):
        """The actions, the inputs and what is allowed, for states[run, step]."""
        shape = states.shape[:2]
        given = [x if x is None else np.ascontiguousarray(x, float) for x in (states, wanted, applied)]
        found = [
            np.zeros(shape, np.intc),
            np.full((*shape, len(self.actions.input_names)), np.nan),
            np.zeros((*shape, len(self.actions)), bool),
        ]
        pointers = (x if x is None else ctypes.c_void_p(x.ctypes.data) for x in given + found)
        self.library.drive(*map(ctypes.c_long, shape), *pointers)
        return found
