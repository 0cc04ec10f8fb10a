"""The order in which states are solved: strongly connected components, successors first."""

import numpy as np

from npe2storm.arrays import Bools, Ints
from npe2storm.engines.native.unbounded.equations import Equations
from npe2storm.runtime.compiled import compiled

_DONE = 2**31 - 1


def stages(equations: Equations, undecided: Bools) -> tuple[Ints, Ints, Bools]:
    """The states in order, where each stage of them starts, and whether it is cyclic. A cyclic stage is
    one component; in any other, each state depends only on those before it."""
    size, link = int(undecided.sum()), np.where(undecided, 0, _DONE).astype(np.int32)
    order, starts, cyclic = np.empty(size, np.int32), np.empty(size + 1, np.int64), np.empty(size, bool)
    stacks = *np.empty((2, size), np.int32), np.empty(size, np.int64), np.empty(size, bool)
    count = _search(*equations[:3], equations.has_intervals, link, order, starts, cyclic, *stacks)
    return order, starts[: count + 1].copy(), cyclic[:count].copy()


@compiled(_nrt=False)
def _search(
    state_start: Ints, row_start: Ints, target: Ints, has_intervals: bool,
    link: Ints, order: Ints, starts: Ints, cyclic: Bools,
    path: Ints, waiting: Ints, edge: Ints, is_root: Bools,
) -> int:  # fmt: skip
    """Tarjan's algorithm in Pearce's form (2016), which lists a component as the search leaves its states.
    `link` is 0 for a state not yet entered, and then the earliest open state that it is known to reach."""
    visited = held = placed = count = 0
    for root in range(len(link)):
        depth, state = -1, root if link[root] == 0 else -1
        while state >= 0 or depth >= 0:
            if state >= 0:  # enter it
                visited, depth = visited + 1, depth + 1
                link[state], path[depth], is_root[depth] = visited, state, True
                edge[depth] = row_start[state_start[state]]
            current, state = path[depth], -1
            for k in range(edge[depth], row_start[state_start[current + 1]]):
                if link[target[k]] == 0:
                    edge[depth], state = k, target[k]
                    break
                if link[target[k]] < link[current]:
                    link[current], is_root[depth] = link[target[k]], False
            if state >= 0:
                continue
            waiting[held], held, depth = current, held + 1, depth - 1
            if not is_root[depth + 1]:
                continue
            first = held - 1
            while first and link[waiting[first - 1]] >= link[current]:
                first -= 1
            loops = held - first > 1
            # A sweep solves a self-loop outright, unless its chance is uncertain.
            for row in range(
                state_start[current], state_start[current + 1] if has_intervals and not loops else 0
            ):
                for k in range(row_start[row], row_start[row + 1]):
                    loops |= target[k] == current and row_start[row + 1] > row_start[row] + 1
            if loops or count == 0 or cyclic[count - 1]:
                starts[count], cyclic[count], count = placed, loops, count + 1
            # The states furthest from the root come first, so that any path meets an old value only when it
            # turns back. In the order of this search, a minimiser could find one at nearly every step.
            placed += held - first
            done = free = placed - 1
            order[done], link[current], held = current, _DONE, first
            while done >= free:
                for k in range(row_start[state_start[order[done]]], row_start[state_start[order[done] + 1]]):
                    if link[target[k]] != _DONE:
                        order[free - 1], link[target[k]], free = target[k], _DONE, free - 1
                done -= 1
    starts[count] = placed
    return count
