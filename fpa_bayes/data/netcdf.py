"""Rollouts in netCDF files."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import build_tree
from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.schema import FORMAT_VERSION, check_format_version, questions, validate
from fpa_bayes.errors import FpaError
from fpa_bayes.files import atomic_path

_CODED = ("rollout_outcome", "rollout_finish_reason")


def save(data: xr.Dataset | xr.DataTree, path: str | Path, *, overwrite: bool = False) -> None:
    """Write one question or a tree of them to netCDF, completely or not at all.

    An existing file is replaced only if `data` has all of its rollouts, or with `overwrite`.
    """
    path = Path(path)
    if path.suffix != ".nc":
        raise FpaError(f"{path}: save writes netCDF, so the name must end in .nc")
    named = questions(data)
    if not overwrite and path.exists() and path.stat().st_size and not _all_kept(path, named):
        raise FpaError(
            f"{path} holds something that these rollouts would not replace; choose another name, "
            "or pass overwrite=True"
        )
    packed = {name: _pack(question) for name, question in named.items()}
    tree = xr.DataTree(packed[""]) if "" in packed else build_tree(packed)
    with atomic_path(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf")


def read_netcdf(path: Path) -> xr.Dataset | xr.DataTree:
    tree = read_tree(path)
    if "posterior" in tree.children and "counts" not in tree["posterior"]:
        raise FpaError("this is a fit, not rollouts; open it with fpa.load_fit")
    if not tree.children:
        return _unpack(tree.to_dataset())
    return build_tree({name: _unpack(node.to_dataset()) for name, node in tree.children.items()})


def read_tree(path: Path) -> xr.DataTree:
    """All of a file that this library wrote, in memory, after a look at its version and size."""
    try:
        with xr.open_datatree(path, engine="h5netcdf", create_default_indexes=False) as tree:
            check_format_version(tree.attrs)
            check_limit("bytes", tree.nbytes)
        return xr.load_datatree(path, engine="h5netcdf")
    except (FpaError, FileNotFoundError, PermissionError):
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise FpaError(f"it is cut off, damaged or not netCDF ({error})") from None


def _pack(data: xr.Dataset) -> xr.Dataset:
    """Store the rollouts' strings compactly: netCDF pads and cannot compress plain ones."""
    data = data.drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
    for name in _CODED:
        if name in data:
            codes, labels = pd.factorize(data[name].to_numpy().astype(object))
            data[name] = ("rollout", codes.astype(np.int32))
            data[f"{name}_labels"] = (f"{name}_label", labels.astype(str))
    if "rollout_text" in data:
        texts = [text.encode("utf-8", "surrogatepass") for text in data["rollout_text"].to_numpy()]
        data = data.drop_vars("rollout_text").assign(
            rollout_text_size=("rollout", np.array([len(text) for text in texts], np.int64)),
            rollout_text_utf8=("text_byte", np.frombuffer(b"".join(texts), np.uint8)),
        )
    for variable in data.data_vars.values():
        if variable.dtype.kind in "biuf" and variable.size:
            variable.encoding = {"zlib": True, "complevel": 2}
    return data


def _unpack(data: xr.Dataset) -> xr.Dataset:
    for name in _CODED:
        if f"{name}_labels" in data:
            labels = data[f"{name}_labels"].to_numpy().astype(object)
            data = data.assign({name: ("rollout", labels[data[name].to_numpy()])})
            data = data.drop_vars(f"{name}_labels")
    if "rollout_text_utf8" in data:
        content = data["rollout_text_utf8"].to_numpy().tobytes()
        sizes = data["rollout_text_size"].to_numpy()
        texts = [
            content[end - size : end].decode("utf-8", "surrogatepass")
            for size, end in zip(sizes, sizes.cumsum(), strict=True)
        ]
        data = data.drop_vars(["rollout_text_utf8", "rollout_text_size"])
        data["rollout_text"] = ("rollout", np.array(texts, object))
    as_objects = {k: v.astype(object) for k, v in data.data_vars.items() if v.dtype.kind == "U"}
    return validate(data.assign(as_objects).drop_encoding())


def _all_kept(path: Path, named: dict[str, xr.Dataset]) -> bool:
    try:
        stored = questions(read_netcdf(path))
    except FpaError:
        return False
    return all(name in named and _contains(named[name], old) for name, old in stored.items())


def _contains(new: xr.Dataset, old: xr.Dataset) -> bool:
    columns = [name for name, values in old.data_vars.items() if values.dims == ("rollout",)]
    same_question = new.attrs.get("question") == old.attrs.get("question")
    if not columns or not same_question or any(name not in new for name in columns):
        return new.equals(old)

    def rows(data: xr.Dataset) -> Counter[tuple[object, ...]]:
        return Counter(
            zip(*(data[name].fillna(0).values.tolist() for name in columns), strict=True)
        )

    return rows(old) <= rows(new) and bool(old["position"].isin(new["position"]).all())
