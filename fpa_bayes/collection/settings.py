"""The settings that make a run what it is, and that resuming may not change."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fpa_bayes.collection.questions import Text, first_complaint
from fpa_bayes.errors import FpaError


class Settings(BaseModel):
    """`max_tokens` caps a whole response, prefix included, so all positions share one cap."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    model: Text
    design: Literal["per-branch", "mixture"] = "per-branch"
    grid: Literal["token", "sentence"] = "token"
    threshold: float = Field(0.05, ge=0.01, le=1)
    temperature: float = Field(1.0, ge=0.01)
    max_tokens: int | None = Field(None, ge=2)
    stop: tuple[Text, ...] = ()
    chat: bool = True
    instruct: bool = True
    outcome: str | None = None
    ask_model: bool = False
    read_cut_off: bool = False
    seed: int = Field(0, ge=0)
    model_options: dict[str, str] = {}

    def seed_for(self, *key: str | int) -> int:
        """A seed that follows from the run's seed and `key` alone, unrelated to its neighbours'."""
        digest = hashlib.blake2b(json.dumps([self.seed, *key]).encode(), digest_size=8).digest()
        # 53 bits pass unchanged through any JSON parser.
        return int.from_bytes(digest) >> 11


def make_settings(**fields: Any) -> Settings:
    try:
        return Settings(**fields)
    except ValidationError as error:
        raise FpaError(first_complaint(error)) from None
