"""A server's default settings."""

from collections.abc import Mapping

from stillheart.gadgets import chain
from stillheart.gadgets.hosts import chain_xml
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import Settings, all_kinds, check_names, kinds_of, refuse_renamed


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
        for key, text in self._given.items():
            scope, _, name = key.rpartition(".")
            if not scope:
                check_names({name: text}, all_kinds())
            elif name == "pipeline" or name not in kinds_of(scope):
                refuse_renamed(name, text)
                raise ScanError(f"The chain {scope} has no setting {name!r}")
        for name in chain.names():
            chain_xml.settings_of(name, self.of(name))

    @classmethod
    def of_server(cls, given: Mapping[str, str] | None) -> "Defaults":
        """Those of a server, which sees many patients. Raises `ScanError` also for a value that is one patient's."""
        defaults = cls(given)
        for name in chain.names() if given else ():
            if personal := chain_xml.settings_of(name, defaults.of(name)).of_one_patient():
                raise ScanError(
                    f"The setting {personal[0]} is one patient's, so it can be no default of a server; "
                    "give it with the scan"
                )
        return defaults

    def of_all(self) -> dict[str, Settings]:
        """The settings of every chain, for an exam, whose scans choose their own."""
        if self.pipeline:
            raise ScanError("An exam takes no setting pipeline; to choose a scan's chain, use --sheet")
        return {name: chain_xml.settings_of(name, self.of(name)) for name in chain.names()}

    def of(self, pipeline: str) -> dict[str, str]:
        """The defaults of one chain."""
        found = {}
        for name in kinds_of(pipeline):
            if f"{pipeline}.{name}" in self._given:
                found[name] = self._given[f"{pipeline}.{name}"]
            elif name in self._given:
                found[name] = self._given[name]
        return found
