"""Rollouts in netCDF files."""

import math
import mmap
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import build_tree
from fpa_bayes.data.limits import check_limit, check_shapes
from fpa_bayes.data.questions import Datasets, checked_questions, questions
from fpa_bayes.data.schema import Data, check_format_version, validate
from fpa_bayes.errors import FpaError, encodable
from fpa_bayes.io.files import atomic_path, require_replaceable

_BYTES_OF_A_STRING = 64
_BYTE_DIMS = {"rollout_text": "text_byte", "base_turn": "turn_byte"}
_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
# Of a heap: its signature and size. Of an object: its index, which is 0 for free space, and size.
_HEAP, _OBJECT = struct.Struct("<8xQ"), struct.Struct("<H6xQ")


def save(data: Data, path: str | Path, *, overwrite: bool = False) -> None:
    """Write rollouts to a netCDF file, completely or not at all.

    Parameters
    ----------
    data : Dataset or DataTree
        One question, or a tree of them.
    path : str or Path
        A name that ends in ".nc". An existing file is replaced only if `data` has all of its
        rollouts.
    overwrite : bool
        Replace the file whatever it holds.

    Returns
    -------
    None

    Examples
    --------
    >>> fpa.save(fpa.datasets.example(), "rollouts.nc")
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".nc":
        raise FpaError(f"{path}: save writes netCDF, so the name must end in .nc")
    named = questions(data)
    if isinstance(data, xr.DataTree) and (data.depth != 1 or "counts" in data.data_vars):
        raise FpaError("a tree to save must have its questions as its children, and no deeper")
    require_replaceable(
        path,
        lambda path: overwrite or _all_kept(path, named),
        "holds something that these rollouts would not replace; choose another name, or pass "
        "overwrite=True",
    )
    with atomic_path(path) as scratch:
        try:
            named.map(_pack).gathered().to_netcdf(scratch, engine="h5netcdf")
            # A file that `load` would refuse must not pass for a saved one.
            with h5py.File(scratch) as file:
                _check_limits(file)
        except (TypeError, ValueError, h5netcdf.CompatibilityError) as error:
            raise FpaError(f"{path}: these rollouts can't be saved: {error}") from None


def read_netcdf(path: Path) -> Data:
    with _opened(path) as file:
        if any(name.endswith("posterior/draw") for name in _names(file)):
            raise FpaError("this is a fit, not rollouts; open it with fpa.load_fit")
        _check_limits(file)
        tree = _loaded(path)
        if not tree.children:
            return _unpack(tree.to_dataset())
        return build_tree({k: _unpack(node.to_dataset()) for k, node in tree.children.items()})


def read_tree(path: Path) -> xr.DataTree:
    """All of a file that this library wrote, in memory, after a look at its version."""
    with _opened(path) as file:
        _variables(file)
        return _loaded(path)


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        check_heaps(path)
        with h5py.File(path) as file:
            yield file
    except (FpaError, FileNotFoundError, PermissionError):
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise FpaError(f"it is cut off, damaged or not netCDF-4 ({error})") from None


def _loaded(path: Path) -> xr.DataTree:
    # From an open file, since xarray can't take a name that is not UTF-8.
    with path.open("rb") as file:
        return xr.load_datatree(file, engine="h5netcdf")


def check_heaps(path: Path) -> None:
    """Walk the heaps in which a netCDF-4 file keeps its strings, before the HDF5 library sees them.

    Unlike the rest of its structure they have no checksum, and the library loops for ever, deaf
    to Ctrl-C, on an object of size 0.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        at = content.find(_HEAP_SIGNATURE)
        while 0 <= at <= len(content) - _HEAP.size:
            end = at + _HEAP.unpack_from(content, at)[0]
            at += _HEAP.size
            while at + _OBJECT.size <= min(end, len(content)):
                index, size = _OBJECT.unpack_from(content, at)
                if not index and size < _OBJECT.size:
                    raise ValueError(f"its strings are broken at byte {at:,}")
                at += _OBJECT.size + (size + 7) // 8 * 8 if index else size
            if not 0 <= end - at < _OBJECT.size:
                raise ValueError(f"its strings are broken before byte {at:,}")
            at = content.find(_HEAP_SIGNATURE, end)


def _check_limits(file: h5py.File) -> None:
    """Of a file of rollouts. This uses h5py, since xarray unpacks strings on opening."""
    variables = _variables(file)
    check_limit("questions", sum(name == "counts" for name, _ in variables))
    check_shapes(*(v.shape for name, v in variables if name == "counts" and v.ndim == 3))
    check_limit("rollouts", sum(v.size for name, v in variables if name == "rollout"))
    size = sum(_unpacked_size(variable) for _, variable in variables)
    check_limit("bytes", size)
    for _, variable in variables:
        if variable.dtype.kind == "O":
            # xarray pads strings to the longest, at 4 bytes a character.
            size += 4 * max(map(len, np.ravel(variable[()])), default=0) * variable.size
            check_limit("bytes", size)


def _names(file: h5py.File) -> list[str]:
    """The path of everything in the file, none of which may lead elsewhere."""
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise FpaError(f"{name} is a link; everything must be stored in the file itself")
    return list(links)


def _variables(file: h5py.File) -> list[tuple[str, h5py.Dataset]]:
    """Each variable with its name, in a file of a known version that leads nowhere else."""
    # netCDF libraries write a single number as an array of one.
    check_format_version({"format_version": np.ravel(file.attrs.get("format_version"))[0]})
    items = {name: file[name] for name in _names(file)}
    groups = [item for item in items.values() if isinstance(item, h5py.Group)]
    if len({file, *groups}) <= len(groups):
        raise FpaError("a group is linked into the file twice")
    variables = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
    for name, variable in variables.items():
        if variable.external or variable.is_virtual:
            raise FpaError(f"{name} is a link; everything must be stored in the file itself")
    return [(name.rpartition("/")[2], variable) for name, variable in variables.items()]


def _unpacked_size(variable: h5py.Dataset) -> int:
    # A dimension without coordinates is stored as a variable that is never read.
    if b"not a netCDF variable" in np.bytes_(variable.attrs.get("NAME", b"")):
        return 0
    each = _BYTES_OF_A_STRING if variable.dtype.kind == "O" else variable.dtype.itemsize
    return each * max(math.prod(variable.shape), math.prod(variable.chunks or ()))


def _pack(data: xr.Dataset) -> xr.Dataset:
    """Store the rollouts' strings compactly: netCDF pads and cannot compress plain ones."""
    data = data.drop_encoding()
    for name, values in list(data.data_vars.items()):
        if values.dims == ("rollout",) and values.dtype.kind in "OU" and name != "rollout_text":
            codes, labels = pd.factorize(data[name].fillna("").to_numpy().astype(object))
            data[name] = ("rollout", codes.astype(np.int32))
            data[f"{name}_labels"] = (f"{name}_label", labels.astype(str))
    data = with_packed_texts(data)
    for variable in data.data_vars.values():
        if variable.dtype.kind in "biuf" and variable.size:
            variable.encoding = {"zlib": True, "complevel": 2}
    return data


def _unpack(data: xr.Dataset) -> xr.Dataset:
    for name in list(data.data_vars):
        if f"{name}_label" in data.dims:
            labels = data[f"{name}_labels"].to_numpy().astype(object)
            # As unsigned numbers, negative codes are out of range and don't count from the end.
            data = data.assign({name: ("rollout", labels[data[name].to_numpy().astype(np.uint32)])})
            data = data.drop_vars(f"{name}_labels")
    data = with_unpacked_texts(data)
    as_objects = {k: v.astype(object) for k, v in data.data_vars.items() if v.dtype.kind == "U"}
    data = validate(data.assign(as_objects).drop_encoding())
    check_limit("tokens before a position", int(data["position"][-1]))
    return data


def with_packed_texts(data: xr.Dataset) -> xr.Dataset:
    """Long texts as bytes in a row. As strings, each would be read as long as the longest."""
    for name in filter(data.__contains__, _BYTE_DIMS):
        known, dims = data[name].fillna("").to_numpy(), data[name].dims
        check_limit("bytes", sum(map(len, known)))
        texts = [encodable(text).encode() for text in known]
        data = data.drop_vars(name)
        data[f"{name}_size"] = dims, np.array([len(text) for text in texts], np.int64)
        data[f"{name}_utf8"] = _BYTE_DIMS[name], np.frombuffer(b"".join(texts), np.uint8)
    return data


def with_unpacked_texts(data: xr.Dataset) -> xr.Dataset:
    for name in (name for name in _BYTE_DIMS if f"{name}_utf8" in data):
        content, sizes = data[f"{name}_utf8"].to_numpy().tobytes(), data[f"{name}_size"].variable
        if (sizes < 0).any() or sizes.sum() != len(content):
            raise FpaError(f"{name}_size disagrees with {name}_utf8")
        texts = [
            encodable(content[end - size : end].decode("utf-8", "surrogatepass"))
            for size, end in zip(sizes.values, sizes.values.cumsum(), strict=True)
        ]
        data = data.drop_vars([f"{name}_utf8", f"{name}_size"])
        data[name] = sizes.dims, np.array(texts, object)
    return data


def _all_kept(path: Path, named: Datasets) -> bool:
    stored = checked_questions(read_netcdf(path))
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
