"""A server's default settings."""

from collections.abc import Mapping
from typing import get_args, get_origin

from stillheart.gadgets import chain
from stillheart.gadgets.hosts import chain_xml
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import Settings, all_kinds, check_names, kinds_of


class Defaults:
    """Settings as text. `KEY` holds for every chain that has such a setting, and `CHAIN.KEY` for that chain alone.

    `pipeline` is the chain for a request that names none.

    Raises
    ------
    ScanError
        If a chain would refuse what it is given, so that the mistake shows before any scan.
    """

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self._given = dict(given or {})
        self.pipeline = self._given.pop("pipeline", "")
        if self.pipeline:
            chain.find(self.pipeline)
        if not self._given:
            return
        for scope, _, name in (key.rpartition(".") for key in self._given):
            if not scope:
                check_names([name], all_kinds())
            elif name == "pipeline" or name not in kinds_of(scope):
                raise ScanError(f"The chain {scope} has no setting {name!r}")
        for name in chain.names():
            chain_xml.settings_of(name, self.of(name))

    def of_all(self) -> dict[str, Settings]:
        """The settings of every chain, for an exam, whose scans choose their own."""
        if self.pipeline:
            raise ScanError("An exam takes no setting pipeline; to choose a scan's chain, use run")
        return {name: chain_xml.settings_of(name, self.of(name)) for name in chain.names()}

    def of(self, pipeline: str) -> dict[str, str]:
        """The defaults of one chain."""
        found = {}
        for name, kind in kinds_of(pipeline).items():
            if f"{pipeline}.{name}" in self._given:
                found[name] = self._given[f"{pipeline}.{name}"]
            elif name in self._given and not _is_anothers(name, kind, self._given[name]):
                found[name] = self._given[name]
        return found


def _is_anothers(name: str, kind: object, text: str) -> bool:
    """Whether a value is meant for another chain's setting of this name.

    `te_ms` is a list of preparation times in `t2`, and the readout's one echo time in `perfusion`.
    """
    is_list = len(text.replace(",", " ").split()) > 1
    if _takes_list(kind) == is_list:
        return False
    namesakes = [kinds[name] for kinds in map(kinds_of, chain.names()) if name in kinds]
    return any(_takes_list(other) == is_list for other in namesakes)


def _takes_list(kind: object) -> bool:
    return any(get_origin(each) is tuple for each in (kind, *get_args(kind)))
