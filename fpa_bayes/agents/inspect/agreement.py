"""Whether a replay shows the model what the recording did, but for times and ids."""

from collections.abc import Sequence
from itertools import zip_longest

from inspect_ai.model import ChatMessage, ChatMessageTool

from fpa_bayes.data.likeness import Likeness


class Agreement(Likeness):
    def difference(self, recorded: Sequence[ChatMessage], now: Sequence[ChatMessage]) -> str | None:
        """The first, in words. The assistant's messages are the recorded ones, and are skipped."""
        told = ([each for each in side if each.role != "assistant"] for side in (recorded, now))
        for old, new in zip_longest(*told):
            if parted := self.parting(_content(old), _content(new)):
                source = getattr(old, "function", None) or (old or new).role
                return f"{source} gave {parted[1]!r}, and in the log {parted[0]!r}"
        return None


def _content(message: ChatMessage | None) -> str:
    if message is None:
        return "(no message)"
    if isinstance(message, ChatMessageTool) and message.error:
        return f"{message.error.type} error: {message.error.message} {message.text}"
    if isinstance(message.content, str):
        return message.content
    # A picture's digest is all digits, so that it never passes for an id.
    parts = message.content
    return "\n".join(
        each.text if each.type == "text" else f"[{each.type} {hash(each.model_dump_json())}]"
        for each in parts
    )
