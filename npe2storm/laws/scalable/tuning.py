"""The numbers that decide how often this law's bounds hold, and how wide they are.

Numbers that only bound time or memory stay beside their code.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The regression

    # Residuals below this share of a variable's range are rounding, not noise.
    resolution: float = 1e-6
    # Residuals count in full up to this many robust deviations, so that noise without a mean does no harm.
    huber: float = 2.0
    # A fit has at least this many samples for each term, or its residuals would understate the noise.
    samples_per_term: int = 10
    # Refits that stand for the sampling error. Their spread is then known to within a sixth.
    replicas: int = 20
    # A polynomial that needs this many curved terms may be imitating a function of one direction.
    terms_for_a_ridge: int = 4
    # A ridge must gain this deviance for each parameter. Schwarz's log n would leave out a faint saturation
    # in every coordinate, and together those bias the answer by several standard errors.
    ridge_charge: float = 3.0

    # The size of the noise

    # Sizes are compared as log(|e| + this many deviations), which keeps the many small residuals from
    # drowning what the large ones say.
    size_offset: float = 0.3
    # The size is taken to be no less than at this share of the samples. Where noise vanishes, the trend's
    # own error would otherwise be blown up into outliers.
    least_size_share: float = 0.02

    # Where the data lie

    # In each plane of two coordinates, an empty patch is a hole if it would hold this many even samples.
    hole: int = 36
    # With fewer than this many samples around it, a sample vouches for a wider patch.
    sparse: int = 12
    # In all coordinates at once, a point may be this many times as far from the landmarks as the remotest
    # usual sample. The corner of an evenly sampled box is at 1.2 in 20 dimensions.
    remoteness: float = 1.5

    # The checks

    # The chance of a false alarm from the residuals near the runs, which costs a refit on fewer samples;
    misfit_level: float = 0.02
    # and from the residuals' worth, which costs a smaller pool. That test is eager, since a few failures
    # cannot show that they happen everywhere alike.
    uneven_level: float = 0.1
    # Above this level an alarm may be false, so the answer from before it must stay within the bounds.
    sure_level: float = 1e-3
    # A residual whose worth is this many deviations off is a jump, and jumps are counted apart.
    jump_deviations: float = 5.0
    # A combination of axes with less than this share of the greatest variance has no noise of its own. Its
    # residuals are the trend's error alone, and would fail any test however small they are.
    own_noise: float = 0.1
    # A window has at least this many samples for each coordinate.
    window_samples: int = 40


TUNING = Tuning()
