"""The common words of a text, and the areas of a postal code."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_decide.core.labels import ByLabel, label_array
from bayes_decide.core.rows import rows_by_code
from bayes_decide.core.types import Codes, Label, Labels, Vector
from bayes_decide.tables.derived.base import Derived, distinct_texts
from bayes_decide.tables.kinds import MONTH, MOST_LEVELS, POSTAL_NAME, kind_by_name
from bayes_decide.tables.training import Training

_OF_A_TEXT = re.compile(r'(?s)(.+): ("[^"]+"|whole text)')
_MANY_LEVELS, _ROWS_AN_AREA = 60, 5
_PERSON = re.compile(r"(?i)(holder|applicant|borrower|owner|customer|client|patient|contact|employee|author|payee)s?$")
_MOST_WORDS, _ROWS_A_WORD, _FEWEST_CASES, _FEWEST_TEXTS = 200, 15, 10, 3


@dataclass(frozen=True)
class Words(Derived):
    """Whether a text has each of the commonest words."""

    source: Label
    words: tuple[str, ...]
    has_blanks: bool
    """Whether some training rows had no text. If so a blank has no words, and otherwise it is a gap."""
    common: tuple[int, ...] = ()
    """Hashes of the whole texts that recur, which are categories too. The texts themselves could give a case away."""

    replaces_source = True

    @classmethod
    def of(cls, column: pd.Series, most: int, case: Codes) -> Self:
        """A word must be in several texts and cases, or it could give one away. A month would be a place in time."""
        codes, texts = distinct_texts(column)
        uses = _words(texts).drop_duplicates().merge(pd.DataFrame({"text": codes, "case": case}))
        counts = uses.groupby("word").agg(rows=("case", "size"), cases=("case", "nunique"), texts=("text", "nunique"))
        usable = (counts["cases"] >= _FEWEST_CASES) & (counts["texts"] >= _FEWEST_TEXTS)
        usable &= (counts["rows"] <= len(column) - _FEWEST_CASES) & ~counts.index.str.fullmatch(MONTH)
        commonest = counts["rows"][usable].sort_values(ascending=False, kind="stable").index[:most]
        whole = pd.Series(case[codes >= 0]).groupby(_hashes(texts)[codes[codes >= 0]]).nunique()
        whole = whole[whole >= _FEWEST_TEXTS].sort_values(ascending=False, kind="stable").index[: MOST_LEVELS // 2]
        return cls(column.name, tuple(commonest), bool((codes < 0).any()), tuple(whole.tolist()))

    @property
    def sources(self) -> Labels:
        return (self.source,)

    @property
    def names(self) -> Labels:
        whole = [f"{self.source}: whole text"] if self.common else []
        return *(f'{self.source}: "{word}"' for word in self.words), *whole

    @property
    def in_words(self) -> str:
        whole = f" and {len(self.common):,} whole texts" if self.common else ""
        return f"{len(self.words)} common words{whole} of {self.source!r}"

    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]:
        codes, texts = distinct_texts(table[self.source])
        uses, flags = _words(texts), np.zeros((len(self.words) + 1, len(texts) + 1), dtype=np.int8)
        flags[pd.Index(self.words).get_indexer(uses["word"]), uses["text"]] = 1
        flags[:, -1] = 0 if self.has_blanks else -1
        kind = pd.CategoricalDtype([False, True])
        words = [pd.Categorical.from_codes(own.take(codes), dtype=kind, validate=False) for own in flags[:-1]]
        place = np.append(pd.Index(self.common).get_indexer(_hashes(texts)) + 1, -1)
        levels = pd.Index(["a rare text", *(f"common text {rank + 1}" for rank in range(len(self.common)))])
        return [*words, pd.Categorical.from_codes(place[codes], levels)][: len(self.names)]


@dataclass(frozen=True)
class Areas(Derived):
    """The first characters of a postal code, through which a rare code learns from those near it."""

    source: Label
    lengths: tuple[int, ...]
    digits: int
    """Codes that are all digits are padded to this many, as a spreadsheet drops their leading zeros."""

    @classmethod
    def of(cls, column: pd.Series, is_feature: bool) -> Self:
        texts = distinct_texts(column)[1]
        unpadded = _as_codes(texts, 0)
        sizes = unpadded.str.len()[unpadded.str.isdecimal()]
        digits = int(max(sizes[sizes <= sizes.median() + 2], default=0))
        texts = _as_codes(texts, digits)
        areas = {length: texts.str[:length].nunique() for length in range(1, 11)}
        limits = _MANY_LEVELS, min(len(column) // _ROWS_AN_AREA, MOST_LEVELS // 2)
        usable = [length for length in areas if 1 < areas[length] < len(texts) + (not is_feature)]
        usable = [length for length in usable if areas[length] > areas.get(length - 1, 1)]
        longest = {max((length for length in usable if areas[length] <= most), default=0) for most in limits}
        return cls(column.name, tuple(sorted(longest - {0})), digits)

    @property
    def sources(self) -> Labels:
        return (self.source,)

    @property
    def names(self) -> Labels:
        return tuple(f"{self.source}: first {length}" for length in self.lengths)

    @property
    def in_words(self) -> str:
        return f"the first {' and '.join(map(str, self.lengths))} characters of {self.source!r}"

    def columns(self, table: pd.DataFrame) -> list[pd.Categorical | Vector]:
        codes, texts = distinct_texts(table[self.source])
        texts = _as_codes(texts, self.digits)
        return [pd.Categorical(texts.str[:length]).take(codes, allow_fill=True) for length in self.lengths]


def _as_codes(texts: pd.Series, digits: int) -> pd.Series:
    texts = texts.str.upper().str.removesuffix(".0")
    return texts.mask(texts.str.isdecimal(), texts.str.lstrip("0").str.zfill(digits))


def one_column_a_text(rows: Training) -> Training:
    """With the features of each text merged into one category. Apart, they would seem many columns that all agree."""
    sources = [
        found[1] if (found := _OF_A_TEXT.fullmatch(str(name))) else place for place, name in enumerate(rows.features)
    ]
    source = pd.factorize(label_array(tuple(sources)))[0]
    if not len(source) or source.max() + 1 == len(source):
        return rows
    merged = rows.columns(np.array([own[-1] for own in rows_by_code(source)]))
    levels = list(merged.levels)
    for place, own in enumerate(rows_by_code(source)):
        if len(own) > 1:
            codes, found = pd.factorize(
                pd.util.hash_pandas_object(pd.DataFrame(rows.x[:, own]), index=False), sort=True
            )
            merged.x[:, place], levels[place] = codes, ("text",) * len(found)
    return replace(merged, levels=tuple(levels))


def of_texts(table: pd.DataFrame, kinds: ByLabel[str], case: Codes) -> Iterator[Derived]:
    prose = []
    for name, column in table.items():
        kind, is_postal = kinds.get(name, "category"), bool(POSTAL_NAME.search(str(name)))
        if kind not in ("category", "identifier", "free text") or not (is_postal or column.dtype.kind == "O"):
            continue
        if (levels := column.nunique()) <= _MANY_LEVELS and kind == "category":
            continue
        if is_postal:
            yield Areas.of(column, kind == "category")
        elif _is_prose(column) and not kind_by_name(str(name), levels, len(table), is_numeric=False):
            prose.append(column)
    yield from (Words.of(column, min(_MOST_WORDS, len(table) // _ROWS_A_WORD) // len(prose), case) for column in prose)


def _is_prose(column: pd.Series) -> bool:
    """Whether many of its texts have several words, and are no people's names. Among titles, some are common."""
    codes, texts = distinct_texts(column)
    if texts.empty or "name" in str(column.name).lower() or texts.str.contains(r"\S\s+\S").mean() < 0.3:
        return False
    are_short = texts.str.count(r"\s+").le(3).mean() > 0.9
    are_capitalized = (texts.str.istitle() | texts.str.isupper()).mean() > 0.8
    has_common = np.bincount(codes[codes >= 0]).max() > max(_FEWEST_CASES, 0.01 * len(codes))
    return not (are_short and (_PERSON.search(str(column.name)) or (are_capitalized and not has_common)))


def _hashes(texts: pd.Series) -> Codes:
    """The same in every release of any library, as a file holds them."""
    return np.array([zlib.crc32(" ".join(text.lower().split()).encode()) for text in texts.tolist()], dtype=np.int64)


def _words(texts: pd.Series) -> pd.DataFrame:
    """Each use of a word of two or more letters, with the place of its text."""
    lists = pc.split_pattern_regex(pc.utf8_lower(pa.array(texts.to_numpy(object), pa.large_string())), r"[^\pL\pM]+")
    uses = pd.DataFrame({"text": pc.list_parent_indices(lists), "word": lists.flatten().to_pandas()})
    return uses[uses["word"].str.len() > 1]
