"""What every check returns."""

from dataclasses import dataclass
from typing import Literal

type Verdict = Literal["pass", "warn", "fail"]


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    figure: float
    advice: str  # what the figure is and, unless the check passed, what to do


def judge(name: str, figure: float, meaning: str, remedy: str, warn: bool, fail: bool) -> Check:
    verdict: Verdict = "fail" if fail else "warn" if warn else "pass"
    return Check(
        name, verdict, float(figure), meaning if verdict == "pass" else f"{meaning} {remedy}"
    )
