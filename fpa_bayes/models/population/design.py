"""From a formula and the facts of a question to a matrix with a row for each position."""

import itertools
from collections.abc import Iterable
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel, FiniteFloat
from scipy.linalg import block_diag
from scipy.special import entr

from fpa_bayes.data.coverage import missing_mass
from fpa_bayes.data.facts import position_facts, question_facts
from fpa_bayes.data.response import response_length
from fpa_bayes.data.schema import branch_weights, has_branch_probs
from fpa_bayes.errors import FpaError

_MOST_TERMS = 200


def facts_of(data: xr.Dataset) -> pd.DataFrame:
    """The facts of each position and of its question, with those that every question has."""
    known = {"relative_position": data["position"].to_numpy() / response_length(data)}
    if has_branch_probs(data):
        unkept = missing_mass(data)
        known["entropy"] = entr(branch_weights(data) * (1 - unkept[:, None])).sum(1) + entr(unkept)
    known |= {name: data.attrs[name] for name in ("model", "condition") if name in data.attrs}
    own = {name: value for name, value in question_facts(data).items() if np.isscalar(value)}
    return pd.DataFrame(known | own, data.get_index("position")).assign(**position_facts(data))


def terms_of(formula: str) -> list[tuple[str, ...]]:
    """The facts that each term multiplies. A formula is only parsed, and never run."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        terms: Any = Formula(str(formula).strip().removeprefix("~"))
        factors = [[f for f in term.factors if f.expr != "1"] for term in terms]
    except (FormulaicError, AttributeError, SyntaxError):
        factors = None
    if factors is None or any(f.eval_method.value != "lookup" for each in factors for f in each):
        raise FpaError(
            f"can't read the formula {formula!r}; give names of facts, joined by +, : or *, as in "
            '"~ tag + entropy". Each question has an intercept of its own already'
        )
    return [tuple(factor.expr for factor in each) for each in factors if each]


class Fact(BaseModel, frozen=True):
    """A category with `levels`, or else a number. Where it is unknown, it counts as average."""

    levels: tuple[str, ...] = ()
    mean: FiniteFloat = 0
    sd: FiniteFloat = 1

    @classmethod
    def of(cls, name: str, values: pd.Series) -> Self:
        values = values.replace([np.inf, -np.inf], np.nan).dropna().infer_objects()
        if values.nunique() < 2:
            raise FpaError(f"the fact {name!r} never varies, so it can explain nothing")
        if values.dtype.kind in "biuf":
            return cls(mean=values.astype(float).mean(), sd=values.astype(float).std())
        return cls(levels=tuple(sorted(set(map(str, values)))))

    def columns(self, values: pd.Series) -> np.ndarray:
        if self.levels:
            return np.equal.outer(np.array(list(map(str, values))), self.levels).astype(float)
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
        return np.nan_to_num(numbers - self.mean, posinf=0, neginf=0)[:, None]

    @property
    def spread(self) -> np.ndarray:
        """Takes standard normals to coefficients. Those of a category's levels sum to zero."""
        size = len(self.levels)
        return np.eye(size) - 1 / size if size else np.array([[0.5 / self.sd]])


class Design(BaseModel, frozen=True):
    terms: list[tuple[str, ...]]  # the first is the intercept, which multiplies no fact
    facts: dict[str, Fact]

    @classmethod
    def of(cls, formula: str, questions: Iterable[xr.Dataset]) -> Self:
        table, terms = pd.concat(map(facts_of, questions)), terms_of(formula)
        names = dict.fromkeys(itertools.chain(*terms))
        if unknown := [name for name in names if name not in table]:
            raise FpaError(f"no question has the fact {unknown[0]!r}; they have {', '.join(table)}")
        design = cls(terms=[(), *terms], facts={name: Fact.of(name, table[name]) for name in names})
        sizes = (np.prod([len(design.facts[name].levels) or 1 for name in term]) for term in terms)
        if sum(sizes) > _MOST_TERMS:
            raise FpaError(f"{formula!r} has over {_MOST_TERMS} coefficients; use coarser facts")
        return design

    @property
    def names(self) -> list[str]:
        own = {n: [f"{n}[{k}]" for k in fact.levels] or [n] for n, fact in self.facts.items()}
        products = (itertools.product(*(own[name] for name in term)) for term in self.terms)
        return [":".join(each) or "Intercept" for each in itertools.chain(*products)]

    @property
    def spread(self) -> np.ndarray:
        parts = ([self.facts[name].spread for name in term] for term in self.terms)
        return block_diag(*(reduce(lambda a, b: np.kron(a, b), each, np.eye(1)) for each in parts))

    def matrix(self, data: xr.Dataset) -> np.ndarray:
        """(position, coefficient)"""
        table = facts_of(data).reindex(columns=list(self.facts))
        own = {name: fact.columns(table[name]) for name, fact in self.facts.items()}

        def times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return np.einsum("pi,pj->pij", left, right).reshape(len(table), -1)

        ones = np.ones((len(table), 1))
        return np.hstack([reduce(times, (own[name] for name in term), ones) for term in self.terms])
