"""What tells one studied response from another."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

# The attributes of a dataset that hold its key, and the columns of a table of results.
KEY_NAMES = ("question_id", "path_id", "condition")


class Key(NamedTuple):
    """A question's id, which of its base paths is studied, and under which condition.

    A question that stands alone has no id, its only base path has the number 0, and a run without
    conditions has no name for its one. Names are made from a key, and never taken apart again.
    """

    question: str = ""
    path: int = 0
    condition: str = ""

    @classmethod
    def of(cls, attrs: Mapping[Any, Any], name: str = "") -> "Key":
        """The key of a dataset with these attributes, which a tree may hold under a `name`."""
        question, path, condition = map(attrs.get, KEY_NAMES)
        key = cls(str(question or ""), int(path or 0), str(condition or ""))
        in_a_folder = f"{key.question}_{key._replace(question='').name}"
        if name in ("", key.name, child_name(key.name), in_a_folder):
            return key
        # The name was not made from the key: the user chose it, or it is older than format 3. It
        # then names the question. Only here is a name read, to take the condition off its end.
        ending = f"(^|[@_]){re.escape(child_name(key.condition))}\\Z"
        return cls(re.sub(ending, "", name) if key.condition else name, 0, key.condition)

    @property
    def base_path(self) -> "Key":
        """What the conditions of one response share."""
        return self._replace(condition="")

    @property
    def family(self) -> "Key":
        """What the paths of one question share, under one condition."""
        return self._replace(path=0)

    @property
    def name(self) -> str:
        """Such as "q7", "q7#2" or "q7#2@hint". It is empty for a question that stands alone."""
        response = self.question + (f"#{self.path}" if self.path else "")
        return "@".join(filter(None, [response, self.condition]))

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes in which a dataset carries it."""
        return {name: part for name, part in zip(KEY_NAMES, self, strict=True) if part}

    def put_on(self, data: xr.Dataset) -> xr.Dataset:
        if Key.of(data.attrs) == self:
            return data
        attrs = {k: v for k, v in data.attrs.items() if k in self.attrs or k not in KEY_NAMES}
        return data.drop_attrs(deep=False).assign_attrs(attrs | self.attrs)


def child_name(name: str) -> str:
    """As a tree can hold it. A slash, which would make it a path, becomes "_"."""
    return re.sub(r"/|^\.+$|^$", "_", name)


def keyed(data: xr.Dataset, name: str) -> xr.Dataset:
    """`data` with the key that it has under this name."""
    return Key.of(data.attrs, name).put_on(data)
