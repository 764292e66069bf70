"""The attention state of a batch of sequences, aligned at their ends."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from fpa_bayes.engines.base import Tokens

_STEPS_BETWEEN_REGROUPS = 32
_PREFILL_TOKENS = 1024
_UNLIMITED_CONTEXT = 2**20

# For each layer, one sequence's keys and values: (head, token, feature).
type State = list[tuple[torch.Tensor, torch.Tensor]]


class Batch:
    """Sequences that advance together. Each regroup reads them afresh, which suits any model."""

    # The shares of finished rows at which it pays to let others join, or else to drop them.
    refill_share = shrink_share = 0.5

    def __init__(self, model: Any) -> None:
        self._model = model
        self._last_position = context_length(model) - 1
        self._cache: Any = None
        self._mask = torch.empty(0, 0)

    def regroup(self, sequences: Sequence[Tokens], kept: Sequence[int]) -> None:
        """Hold all but the last token of `sequences`. The first were rows `kept` until now."""
        self._set_mask(sequences)
        self._cache = None
        if width := self._mask.shape[1]:
            padded = [(0,) * (width + 1 - len(each)) + each[:-1] for each in sequences]
            self._forward(torch.tensor(padded, device=self._model.device))

    def replace(self, sequences: Mapping[int, Tokens]) -> bool:
        """Put new sequences in the given rows, if that can be done in place."""
        return False

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        """Add a token to each row, and return the logits of the next."""
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return self._forward(torch.tensor(tokens, device=self._model.device)[:, None])

    def is_full(self) -> bool:
        return False

    def _set_mask(self, sequences: Sequence[Tokens]) -> None:
        lengths = torch.tensor([len(each) - 1 for each in sequences], device=self._model.device)
        remaining = torch.arange(int(lengths.max()), 0, -1, device=self._model.device)
        self._mask = (remaining <= lengths[:, None]).long()

    def _forward(self, tokens: torch.Tensor) -> torch.Tensor:
        # A finished row idles until the next regroup, and must not pass the context's end.
        positions = (self._mask.cumsum(1) - 1).clamp(0, self._last_position)[:, -tokens.shape[1] :]
        output = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=positions,
            past_key_values=self._cache,
            use_cache=True,
            logits_to_keep=1,
        )
        self._cache = output.past_key_values
        return output.logits[:, -1]


class PrefixSharingBatch(Batch):
    """A batch whose new rows copy their keys and values from one pass over the base path."""

    refill_share, shrink_share = 0.0, 0.2

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._trunk_tokens: Tokens = ()
        self._trunk: Any = DynamicCache()
        self._capacity = 0

    def regroup(self, sequences: Sequence[Tokens], kept: Sequence[int]) -> None:
        states = {new: self._row(old, len(sequences[new]) - 1) for new, old in enumerate(kept)}
        states |= self._prefill_all(dict(list(enumerate(sequences))[len(kept) :]))
        self._set_mask(sequences)
        width = self._mask.shape[1]
        self._capacity = width + _STEPS_BETWEEN_REGROUPS
        self._cache = DynamicCache()
        rows = [states.pop(row) for row in range(len(sequences))]
        while rows[0]:
            # Taking a layer at a time frees the old one before the next is made.
            keys, values = zip(*(state.pop(0) for state in rows), strict=True)
            self._cache.layers.append(_RoomyLayer(keys, values, width, self._capacity))

    def replace(self, sequences: Mapping[int, Tokens]) -> bool:
        width = self._mask.shape[1]
        if self.is_full() or max(map(len, sequences.values())) - 1 > width:
            return False
        for row, state in self._prefill_all(sequences).items():
            start = width - len(sequences[row]) + 1
            self._mask[row, :start], self._mask[row, start:] = 0, 1
            for layer, (keys, values) in zip(self._cache.layers, state, strict=True):
                for store, states in ((layer.keys, keys), (layer.values, values)):
                    store[row, :, :start], store[row, :, start:] = 0, states
        return True

    def is_full(self) -> bool:
        return self._mask.shape[1] >= self._capacity

    def _row(self, row: int, length: int) -> State:
        return [(x.keys[row, :, -length:], x.values[row, :, -length:]) for x in self._cache.layers]

    def _prefill_all(self, sequences: Mapping[int, Tokens]) -> dict[int, State]:
        # Longest first, so that one pass serves the shorter prefixes too.
        rows = sorted(sequences, key=lambda row: -len(sequences[row]))
        return {row: self._prefill(sequences[row]) for row in rows}

    def _prefill(self, sequence: Tokens) -> State:
        length = len(sequence) - 1
        # Even a sequence of one token needs a pass, to learn the layers' shapes.
        wanted = sequence[: max(length, 1)]
        if self._trunk_tokens[: len(wanted)] != wanted:
            self._grow_trunk(wanted)
        return [(x.keys[0, :, :length], x.values[0, :, :length]) for x in self._trunk.layers]

    def _grow_trunk(self, wanted: Tokens) -> None:
        pairs = enumerate(zip(self._trunk_tokens, wanted, strict=False))
        shared = next((i for i, (old, new) in pairs if old != new), len(self._trunk_tokens))
        if surplus := len(self._trunk_tokens) - shared:
            self._trunk.crop(-surplus)
        for start in range(shared, len(wanted), _PREFILL_TOKENS):
            part = torch.tensor(
                [wanted[start : start + _PREFILL_TOKENS]], device=self._model.device
            )
            self._model(input_ids=part, past_key_values=self._trunk, logits_to_keep=1)
        self._trunk_tokens = wanted


class _RoomyLayer(DynamicLayer):
    """A cache layer with room to grow, where the stock one copies itself at every step."""

    def __init__(
        self, keys: Sequence[torch.Tensor], values: Sequence[torch.Tensor], width: int, room: int
    ) -> None:
        super().__init__()
        self._stores = [_aligned(rows, width, room) for rows in (keys, values)]
        self.keys, self.values = (store[:, :, :width] for store in self._stores)
        self.is_initialized = True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        for store, states in zip(self._stores, (key_states, value_states), strict=True):
            store[:, :, start:end] = states
        self.keys, self.values = (store[:, :, :end] for store in self._stores)
        return self.keys, self.values


def _aligned(rows: Sequence[torch.Tensor], width: int, room: int) -> torch.Tensor:
    heads, _, features = rows[0].shape
    store = rows[0].new_zeros(len(rows), heads, room, features)
    for target, row in zip(store, rows, strict=True):
        target[:, width - row.shape[1] : width] = row
    return store


def context_length(model: Any) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", _UNLIMITED_CONTEXT)


def batch_type(model: Any) -> type[Batch]:
    """Only plain keys and values can be cut at a position; a recurrent layer's state cannot."""
    kinds = {type(layer) for layer in DynamicCache(config=model.config).layers}
    return PrefixSharingBatch if kinds <= {DynamicLayer, DynamicSlidingWindowLayer} else Batch


def use_grouped_attention(model: Any) -> None:
    """Spare the copy of every key for each query head, which is most of a padded step's cost."""
    if model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        AttentionInterface.register("grouped", _grouped_attention)
        AttentionMaskInterface.register("grouped", sdpa_mask)
        model.set_attn_implementation("grouped")


def _grouped_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    rows, heads, length, features = query.shape
    if length > 1 or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    # The query heads that share a key head stand in for a sequence of queries.
    grouped = query.reshape(rows, key.shape[1], -1, features)
    output = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, attn_mask=attention_mask, scale=options.get("scaling")
    )
    return output.reshape(rows, 1, heads, -1), None
