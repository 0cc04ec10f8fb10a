"""The numbers that decide how often bounds from a start hold, and how wide they are.

Numbers that only bound time or memory stay beside their code.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The risk is split between the two sides, and half of it is kept for the choice of the fit itself.
    risk_share: float = 1 / 4
    # The replicas' spread is multiplied by this. They do not know that the data chose the trend's terms, nor
    # that those only approximate a kink.
    trend_reserve: float = 1.25
    # The runs of the law take this many steps for each sample. Their own error is then a small part of the
    # samples', and each residual is used often enough to show its worth.
    steps_per_sample: int = 24
    # A law that fails a check is kept if mending it moves the answer by less than this many standard errors.
    negligible_shift: float = 0.5
    # A refit near the runs stops where the check can no longer see its bias, which is not yet none. This
    # share of what it moved the answer is taken to be left.
    bias_left: float = 1.0
    # A pool's border is a step where the truth may be a slope, and runs seldom spread over a pool as its
    # samples do. So the answer may be off by this share of what the new pools moved it, either way.
    step_bias: float = 0.2
    # Where a small ball surely fails, its core's own estimate counts, with so many of its standard errors.
    core_errors: float = 2.5

    # The chance of a false alarm from the residuals near the runs, which costs a refit on fewer samples;
    misfit_level: float = 0.02
    # and from the residuals' worth, which costs a smaller pool. That test is eager, since a few failures
    # cannot show that they happen everywhere alike.
    uneven_level: float = 0.1
    # Balls in a few coordinates get this share of that. They are small, so a false alarm costs more.
    narrow_share: float = 0.1
    # That the inputs of the runs do worse than the others. Two failures under one level of five are enough.
    input_level: float = 0.05
    # Above this level an alarm may be false, so the answer from before it must stay within the bounds.
    sure_level: float = 1e-3
    # A residual whose worth is this many deviations off is a jump, and jumps are counted apart.
    jump_deviations: float = 5.0
    # A combination of axes with less than this share of the greatest variance has no noise of its own. Its
    # residuals are the trend's error alone, and would fail any test however small they are.
    own_noise: float = 0.1
    # A window has at least this many samples for each coordinate: of its fit, or else of its view.
    window_samples: int = 40
    # A ball in a few coordinates has at least so many, since a narrow bump fills no more.
    smallest_ball: int = 24
    # Worths are tested on the samples that are used at least this share as often as the usual one.
    least_use: float = 0.25
    # The residuals that stand in for a curved noise scale are from a ball with this share of the steps.
    near_runs: float = 0.9

    # The search for an extreme start learns from the runs that end that way. If less than this share does,
    # it boosts the noise.
    telling_share: float = 0.02
    # One start leads another if it does by this many standard errors.
    lead_errors: float = 2.5

    # An upper bound above this is simply 1, with no search among the policies.
    near_the_top: float = 0.995

    # A policy is trained as if this share of its actions were random. That makes it prefer a safe margin, and
    # an early goal, where all actions seem as good.
    tremble: float = 0.05
    # Without a horizon each step costs this share, or putting the goal off for ever would seem as good.
    impatience: float = 0.01
    # If our own policy gains less than this, its value function does not show where more could be gained, so
    # no search is trusted to bound the best policy.
    least_signal: float = 0.05

    # A simulator's budget, where there is a policy to learn: even samples, which show what all actions do,
    # and then runs of a first policy. The rest goes to plain runs of the final one.
    even_share: float = 0.3
    exploring_share: float = 0.2
    exploration: float = 0.15  # the share of those runs' actions that is random
    # From a box with no choice, this share goes to the runs' own states, moved up to this many times as far
    # from their middle. Those show the trend's slopes and bends far better than more runs would.
    wider_share: float = 0.25
    widening: float = 3.0


TUNING = Tuning()
