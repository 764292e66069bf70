"""What a position counts."""

from enum import StrEnum

# Reasoning about mathematics, where most traces by characters come from, is this dense.
CHARACTERS_IN_A_TOKEN = 3
# Where a distance is needed in tokens, a sentence and a turn count for so many.
TOKENS_IN_A_SENTENCE, TOKENS_IN_A_TURN = 25, 300


class Unit(StrEnum):
    """A position is the number of these that come before a rollout."""

    TOKEN = "token"
    CHARACTER = "character"
    SENTENCE = "sentence"
    TURN = "turn"

    @property
    def tokens(self) -> float:
        """About how many one of these holds."""
        return {
            Unit.TOKEN: 1,
            Unit.CHARACTER: 1 / CHARACTERS_IN_A_TOKEN,
            Unit.SENTENCE: TOKENS_IN_A_SENTENCE,
            Unit.TURN: TOKENS_IN_A_TURN,
        }[self]

    @property
    def is_token(self) -> bool:
        return self is Unit.TOKEN

    @property
    def is_character(self) -> bool:
        return self is Unit.CHARACTER

    @property
    def is_numbered(self) -> bool:
        """Whether a reader numbers them from 1, so that position k comes before number k + 1."""
        return self in (Unit.SENTENCE, Unit.TURN)

    @property
    def is_episode(self) -> bool:
        """Whether they make up an agent's episode, whose last position is its end."""
        return self is Unit.TURN

    @property
    def joint(self) -> str:
        """What stands between the texts of two."""
        return "\n" * self.is_episode

    @property
    def counting(self) -> str:
        """What a reader counts along the response: nobody counts characters."""
        return self.part if self.is_character else self.value

    @property
    def part(self) -> str:
        """What has an effect of its own, to a reader."""
        return self.value if self.is_numbered else "sentence"

    @property
    def whole(self) -> str:
        return "episode" if self.is_episode else "response"

    @property
    def result(self) -> str:
        return "outcome" if self.is_episode else "answer"

    @property
    def axis_name(self) -> str:
        return f"Position in the {self.whole} ({self}s{' kept' * self.is_numbered})"
