"""How one of our classes is written in a file. A format is a table of these records."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

type Fields = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """A tag and its fields' names belong to the file, so the class and its attributes can be renamed freely."""

    tag: str
    kind: type
    fields: str
    """The names in the file, with spaces between. Write `saved:attribute` where the class has another name for one."""
    added: Mapping[str, object] = field(default_factory=dict)
    """Fields that earlier files lack, each with the value that its absence means.

    One that has this value is not written, so that earlier releases can still open the file.
    """
    retired: str = ""
    """Fields that older files hold, and that mean nothing now."""
    build: Callable[..., object] | None = None
    """In place of the class's constructor, where the class no longer has the file's shape."""
    extract: Mapping[str, Callable[[Any], object]] = field(default_factory=dict)
    """For such a class, how to get each field that is no attribute of it."""

    @property
    def attributes(self) -> dict[str, str]:
        """From each field's name in the file to its name in the class."""
        pairs = (name.partition(":") for name in (*self.fields.split(), *self.added))
        return {saved: attribute or saved for saved, _, attribute in pairs}

    def write(self, value: object) -> Fields:
        found = {
            saved: self.extract[saved](value) if saved in self.extract else getattr(value, attribute)
            for saved, attribute in self.attributes.items()
        }
        return {saved: item for saved, item in found.items() if not self._goes_without_saying(saved, item)}

    def read(self, fields: Fields) -> object:
        """A field that is unknown or missing raises KeyError. The class's own defaults play no part."""
        attributes, fields = self.attributes, {**self.added, **fields}
        if unknown := fields.keys() - attributes.keys() - set(self.retired.split()):
            raise KeyError(f"{self.tag}.{min(unknown)}")
        return (self.build or self.kind)(**{attribute: fields[saved] for saved, attribute in attributes.items()})

    def _goes_without_saying(self, saved: str, item: object) -> bool:
        return saved in self.added and type(item) is type(self.added[saved]) and item == self.added[saved]
