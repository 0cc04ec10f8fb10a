"""The numbers that decide how often the default bounds hold, and how wide they are.

Numbers that only bound time or memory stay beside their code. A *grain* is the noise's own scale on one
axis: the shift over which its law changes as much as a Gaussian's does over one standard deviation.
It is the deviation for Gaussian noise, and less where the noise has a narrow hump or a point mass.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    # The fit as a whole

    # Residuals below this share of a variable's range are rounding, not noise: they are kept in single
    # precision.
    resolution: float = 1e-6
    # Residuals that stay within this many times that are taken for no noise at all.
    noise_free: float = 20.0
    # A fit needs this many samples for each coefficient of a linear trend: the usual rule for regression.
    samples_per_coordinate: int = 10
    # With more variables than this, there are too many terms, nodes and neighbours to try them all.
    few_variables: int = 4

    # A variable is fitted in its logarithm if its noise grows with at least this power of it, which is
    # halfway to proportional, and if that gains this log-likelihood a sample. That is a scale that varies by
    # a seventh, and nodes follow any less with little bias.
    noise_power: float = 0.5
    logarithm_gain: float = 0.02

    # Saturation

    # A rounded extreme is a saturation if it is this many times as frequent as the values beside it,
    saturation_excess: float = 3.0
    # or if this many samples should lie beyond it and none does, which chance explains once in 1,000.
    saturation_missing: float = 7.0
    # Likewise for draws of the law: the right one passes the samples' extreme k times once in 2^k.
    wall_missing: int = 10

    # The trend

    # Residuals count in full up to this many robust deviations. That costs 4% of the efficiency under
    # Gaussian noise, and keeps noise without a mean from bending the trend.
    huber: float = 1.5
    # Terms are offered up to this degree, which follows about four waves across a range,
    max_degree: int = 12
    # and only so many that each has this many samples, or the residuals would understate the noise.
    samples_per_term: int = 6
    # A term's gain is multiplied by this for each degree: of terms that explain about as much, the
    # simplest is likeliest to hold between the samples.
    simplicity: float = 0.8
    # Terms whose gain exceeds their degree by this much (Akaike's charge) join the guard fit.
    runner_up_gain: float = 2.0
    # So do all terms up to a degree, if together they exceed their charges by this much.
    joint_gain: float = 2.0
    # Below this many samples, squared residuals are too noisy for a sandwich covariance alone, so half
    # of each is the pooled variance.
    sandwich_samples: int = 1000
    # Pieces are searched for this deep: enough for a box in two dimensions and a kink within it.
    max_depth: int = 5
    # A piece needs this many samples for each linear coefficient.
    samples_per_piece_term: int = 5
    # A border is sought if a score test gains this much beyond 2 per coefficient; chance alone gives
    # about 10 as the best of the places tried.
    border_gain: float = 14.0
    # Against a curved polynomial, a piece's coefficient costs this deviance in place of log n: the
    # polynomial may be rounding a kink off, with a bias that its interval does not show.
    cheap_coefficient: float = 3.0
    # A jump may lie wherever the deviance is within this of the best. A change point's likelihood ratio
    # exceeds it once in 200 times.
    band_deviance: float = 12.0
    # At a kink the pieces meet, so their own errors account for its place and the band is only this wide.
    kink_deviance: float = 0.5
    # An estimated score replaces Huber's if it leaves at most this share of the variance, which is more
    # than estimating it can cost,
    score_worthwhile: float = 0.7
    # and if each term has this many samples, so that Newton's steps start near enough.
    score_samples_per_term: int = 250
    # A next mode counts as decided by the start if the pieces miss fewer of the samples than this.
    mode_misses: float = 0.01
    # A trend in pieces has its standard errors multiplied by this: they do not know that the data chose
    # its borders, nor that pieces only approximate a smooth bump.
    piecewise_reserve: float = 1.5

    # The trend among many variables

    # A term is tried in earnest if it gains this deviance alone. That is half of what it must gain in the
    # end, since correlated coordinates hide a part of it.
    screened_gain: float = 7.0
    # A polynomial that needs this many products of coordinates may be imitating a function of one direction.
    terms_for_a_ridge: int = 3
    # So may one whose residuals explain this many times what chance does along a direction.
    ridge_sign: float = 3.0
    # A ridge must gain this deviance for each parameter. Schwarz's log n would leave out a faint saturation
    # in every coordinate, and together those bias the answer by several standard errors.
    ridge_charge: float = 3.0
    # A polynomial of this degree may be a way round a jump or a kink, so a border is sought.
    intricate_degree: int = 8
    # The chance that a coordinate is looked into for nothing, which only costs time.
    false_pattern: float = 0.01

    # The local test of the residuals, which finds places where the trend is off

    # Samples in a window; each size is three times the last, so that one of them suits any patch.
    windows: tuple[int, ...] = (8, 24, 72, 216, 648)
    # The chance of a false alarm from the ranks, which finds faint shifts and costs a little width;
    false_shift: float = 0.1
    # and from the tails and the centre, which can cost a place its data.
    false_alarm: float = 0.01
    # A patch's shift is uncertain by this many standard errors, but by at most this many deviations:
    # the quantiles of a window that small scatter enough by themselves.
    shift_errors: float = 3.0
    most_slack: float = 0.5
    # The tails that are counted. Rarer outcomes are left to the check on the value function.
    tails: tuple[float, ...] = (0.1,)
    # A residual of more robust deviations than this is a jump, and three side by side show a faulty place.
    jump_deviations: float = 5.0
    # Noise that is too narrow shows as too many residuals among this central share.
    centre: float = 0.3
    # A misfit on more of the samples than this is no patch, but noise that varies, and stays in the pool.
    patch_share: float = 0.06
    # Pieces with fewer of the samples than this may lie between the points of a lattice, so their samples
    # are visited too.
    small_piece: float = 0.03
    # Residuals are blurred for the tests by at least this many grains, and by this many times the trend's
    # own error. Otherwise a sharp edge of their law would show that error as a change of law.
    blur_grains: float = 0.12
    blur_errors: float = 4.0
    # But by at most this many deviations, which costs the tests a seventh of their power.
    most_blur: float = 0.4

    # The law of the residuals

    # Each node has at least this many samples on average.
    samples_per_node: int = 40
    # Splitting the pool along an axis must gain this log-likelihood, which chance does once in 20 times.
    node_charge: float = 3.0
    # A cut across which the law changes at once must gain this deviance, for the choice of its place.
    slab_charge: float = 16.0
    # A patch is taken for a slab if each node has this many samples; with fewer, too much would leak.
    samples_per_slab_node: int = 25
    # That score predicts between which of these quantiles a residual lies: its centre, spread and tails.
    node_classes: tuple[float, ...] = (0.01, 0.06, 0.2, 0.5, 0.8, 0.94, 0.99)
    # In that score, each node starts with this many samples of the pooled law, so nothing is impossible.
    node_prior: float = 8.0
    # Smoothing may move the distribution function by this many of its standard errors, which adds a
    # sixth to its error at worst. So a sharp edge or a point mass is not smoothed.
    smoothing_errors: float = 0.6
    # Sizes of residuals are compared as log(|e| + this many deviations), which keeps the many small ones from
    # drowning what the large ones say; a jump counts as no larger than the least one.
    size_offset: float = 0.3
    # The noise's scale is taken to be no less than at this share of the samples. Where noise vanishes, the
    # trend's own error would otherwise be blown up into outliers.
    least_scale_share: float = 0.02

    # Steps are of several kinds if, for this share of them, the trends lie this many deviations of either
    # noise apart, and twice as many of the narrower. Nearer ones make one hump; rarer ones are left to jumps.
    least_kind_share: float = 0.04
    kinds_apart: float = 2.0

    # Successors are counted where that gains this log-likelihood over the fit, which chance does not.
    counting_gain: float = 10.0
    # Rows of counts are alike in size within this factor.
    similar_rows: float = 2.0

    # Where the data lie

    # The density beside a point is judged from this many neighbours. The point is off the data if the
    # empty ball around it would hold this many samples. Even samples leave such a hole once in 10^7 places.
    neighbours: int = 12
    hole: int = 36
    # No sample's spacing counts for more than this many times that of nine in ten.
    stray_spacing: float = 3.0
    # The trend is trusted beyond the last sample by the gap that chance leaves there, up to these shares of
    # the samples' range: where they are even but few, and where they thin out.
    widest_margin: float = 0.15
    thin_margin: float = 0.02
    # In logarithms, even samples thin out towards 0, and beneath this share their gaps look like holes.
    thin_share: float = 0.01
    # Among many variables, a point may be this many times as far from the landmarks as the remotest usual
    # sample. The corner of an evenly sampled box is at 1.2 in 20 dimensions.
    remoteness: float = 1.5

    # The check on the value function

    # The test's level for a window of all samples, shared among the views.
    check_level: float = 0.004
    # For jumps it is the square of this over their number.
    few_jumps: float = 8.0
    # Where jumps are uneven, they are counted in windows of this share of the samples. Smaller ones would
    # follow the rate better, but each must allow for a few jumps that it did not see.
    uneven_share: float = 1 / 8
    # Where there are many, a window need hold only about this many.
    window_events: int = 30
    # A shortfall takes this share of the usual standard errors, since it is the worst of many windows'.
    check_errors: float = 0.75
    # A log's time is cut into this many bins, and gets this share of the level.
    seasons: int = 32
    season_share: float = 0.05
    # A window with the share s of the samples is tested at s to this power times that level. With 1,
    # false alarms would be as common at every size; but those of small windows cost the most.
    check_power: float = 2.0
    # A place that always behaves differently is found once it holds about this many samples.
    fewest_visible: int = 3
    # The check is repeated once the value function has moved by this share of the scatter of one step.
    check_again: float = 0.3
    # A barrier must have this deviance, and the charge for each feature that a face reads. So an upright wall
    # takes a dozen steps of the law and none of the samples.
    barrier_deviance: float = 18.0
    barrier_charge: float = 3.0
    # The search for one goes on from this much, which the best of its first surfaces seldom has by chance.
    barrier_hint: float = 13.0
    # Where the samples take over this share of the law's steps, its own allowances may be enough. So there
    # is a barrier only if the check fails, and a leak would lose more.
    barrier_ratio: float = 0.5

    # From the law to bounds

    # Hat weights smooth over a kink of the law. This share of the difference between neighbouring nodes is
    # allowed for that, and twice as much at the samples' edge, where a steady change biases them too.
    bias_share: float = 0.25
    # After the start, noise spreads a run over places whose biases differ in sign, so this much of it does.
    later_bias: float = 0.5
    # A node's hat has the variance of its spacing squared, over this. Noise that is wider averages its error.
    node_spread: float = 6.0


TUNING = Tuning()
