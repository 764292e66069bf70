"""`claim` and `plot_claim`: what groups of fits say of one behaviour."""

from matplotlib.figure import Figure

from fpa_bayes.analysis.groups.behaviour import Behaviour, is_behaviour
from fpa_bayes.analysis.groups.grouping import By, Grouped, Groups, grouped
from fpa_bayes.analysis.groups.rates import Rates
from fpa_bayes.errors import FpaError
from fpa_bayes.reporting.claim import Claim
from fpa_bayes.reporting.plots.claims import claim_size, draw_claim


def claim(
    fits: Grouped, outcome: str | None = None, *, by: By = None, level: float | None = None
) -> Claim:
    """Say how often a behaviour happens, how groups differ in it, and where it is committed to.

    Parameters
    ----------
    fits, by, level
        As in `summary`. One question's fit will do.
    outcome : str, optional
        As in `summary`. By default it is the label that the base paths were sampled for, a
        judge's "yes", the correct answer, or else the label that most base paths end in.

    Returns
    -------
    Claim
        It prints as sentences. `table` has their figures, `curve` is the table of `mean_curve`,
        and `difference` that of `contrast`.

    Examples
    --------
    >>> fits = [fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in range(3)]
    >>> print(fpa.claim(fits, "A"))
    """
    return Claim(rates_of(grouped(fits, by), outcome, level))


def plot_claim(
    fits: Grouped, outcome: str | None = None, *, by: By = None, level: float | None = None
) -> Figure:
    """Draw a claim for a paper: the rates, the mean curves with the commitment, and any difference.

    Parameters
    ----------
    fits, outcome, by, level
        As in `claim`.

    Returns
    -------
    Figure

    Examples
    --------
    >>> fits = [fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in range(3)]
    >>> fpa.plot_claim(fits, "A").savefig("claim.pdf")
    """
    import matplotlib.pyplot as plt

    if not (rates := rates_of(grouped(fits, by), outcome, level)).groups:
        raise FpaError(" ".join(rates.notes))
    return draw_claim(plt.figure(figsize=claim_size(rates)[::-1], layout="constrained"), rates)


def rates_of(groups: Groups, outcome: str | None, level: float | None) -> Rates:
    """Of this outcome, or else of the usual one."""
    members = [each for own in groups.values() for each in own.values()]
    fits = [each.labelling for each in members]
    if not (
        behaviour := Behaviour.usual(fits) if outcome is None else Behaviour.named(outcome, fits)
    ):
        raise FpaError("these questions have no outcome in common, so name the one to follow")
    return Rates.of(groups, behaviour, members[0].level if level is None else level)


def leading_rates(groups: Groups, outcome: str | None, level: float | None) -> Rates | None:
    """What a page begins with: an outcome that was named, or that which the run was made for."""
    members = [each for own in groups.values() for each in own.values()]
    fits = [each.labelling for each in members]
    has_conditions = len({each.key.condition for each in members}) > 1
    is_wanted = has_conditions or is_behaviour(fits) or any(f.sought or f.is_checked for f in fits)
    if outcome is None and not (is_wanted and Behaviour.usual(fits)):
        return None
    return rates_of(groups, outcome, level)
