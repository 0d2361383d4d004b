"""A Parquet file, or a folder of them, as one table."""

import re
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from bayes_decide.core.labels import listed
from bayes_decide.core.notices import notify

# These keep the files of rows that were since changed or removed, and a log that says which those are.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_ENDINGS = (".parquet", ".parq", ".pq")
_REMARKS = re.compile(r"(?i)(readme|licen[sc]e|manifest).*|.*\.(md|crc|json|ya?ml)")


def open_dataset(path: Path) -> ds.Dataset:
    files = [str(file) for file in _files(path)] if path.is_dir() else [str(path)]
    base = {"format": "parquet", "partition_base_dir": str(path if path.is_dir() else path.parent)}
    # Arrow takes the columns from the first file alone, and reads the folder site=01 as the number 1.
    stored = [
        usable_schema(file.physical_schema) for file in ds.dataset(files, pa.schema([]), "parquet").get_fragments()
    ]
    padded = set(re.findall(r"([^/\\=]+)=0\d", "/".join(files)))
    keys = [
        field for field in ds.dataset(files, partitioning="hive", **base).schema if field.name not in stored[0].names
    ]
    keys = pa.schema([key.with_type(pa.string()) if key.name in padded else key for key in keys])
    try:
        schema = pa.unify_schemas([*stored, keys], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise ValueError(f"The files in {path} give a column different types ({error}). Write them alike.") from None
    dataset = ds.dataset(files, schema, partitioning=ds.partitioning(keys, flavor="hive"), **base)
    if not dataset.count_rows():
        raise ValueError(f"{path} holds no Parquet rows. Give a file, or a folder of Parquet files.")
    return dataset


def usable_schema(schema: pa.Schema) -> pa.Schema:
    """With room for all of a column's categories, where each part of it was written with room for its own."""
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise ValueError(f"The Parquet file has the column {listed(repeated)} more than once. Rename one.")
    for place, field in enumerate(schema):
        if pa.types.is_dictionary(field.type):
            schema = schema.set(place, field.with_type(pa.dictionary(pa.int32(), field.type.value_type)))
    return schema


def _files(folder: Path) -> list[Path]:
    """In Dask's order, in which part.2 comes before part.10."""
    for log, kind in _LOGS.items():
        if any(folder.glob(f"**/{log}")) or any(folder.parent.glob(log) if folder.name == "data" else ()):
            raise ValueError(
                f"{folder} is a {kind} table ({log}), whose files also hold rows that were removed. Export it as "
                "plain Parquet."
            )
    found = (root / name for root, _, names in folder.walk(follow_symlinks=True) for name in names)
    shown = [file for file in found if not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)]
    files = set(filter(_is_parquet, shown))
    if not files:
        raise ValueError(f"{folder} holds no Parquet rows. Give a file, or a folder of Parquet files.")
    if others := [file.name for file in shown if file not in files and not _REMARKS.fullmatch(file.name)]:
        notify(f"{listed(others)} in {folder} is not Parquet, and is not read.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _is_parquet(file: Path) -> bool:
    with file.open("rb") as opened:  # Hive and Athena give their files no ending
        return file.suffix.lower() in _ENDINGS or opened.read(4) == b"PAR1"
