"""What the recursion on sub-cells tells the interval model."""

import numpy as np

from npe2storm.abstraction.parts import Parts
from npe2storm.abstraction.profile import UNBOUNDED_STEPS, Profile
from npe2storm.abstraction.stages import Seen
from npe2storm.pctl.course import Course


class Profiler:
    """Watches the stages of one recursion, from the last to the first."""

    def __init__(self, profile: Profile, parts: Parts, course: Course) -> None:
        self.profile, self.parts, self.course, self.is_first = profile, parts, course, True
        self.letter = parts.places(course.letter)[: parts.count].reshape(parts.shape)
        if course.opens is not None:
            profile.sets += [course.letter % 2 == 1, course.letter >= 2]
        elif course.automaton:
            profile.sets += [course.letter == letter for letter in np.unique(course.letter)]

    def __call__(self, seen: Seen) -> None:
        parts, undecided = self.parts, self.course.open_in(seen.stage)[self.letter]
        if not seen.is_start:  # the first step is taken from the cells
            self.profile.add_step(
                seen.expected * (UNBOUNDED_STEPS if seen.repeats else 1), undecided, parts.owners
            )
        if seen.choice is not None:
            self.profile.add_choice(seen.choice)
        elif len(seen.by_action) > 1:
            self.profile.add_least(seen.by_action, undecided, parts.owners)
        if self.is_first or seen.is_start:
            inside, beyond = np.split(seen.values, [parts.count])
            self.profile.add_values(np.r_[parts.mean(inside.reshape(parts.shape)).ravel(), beyond])
        self.is_first = False
