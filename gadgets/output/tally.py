"""The verdict on each series of a scan and on the whole, as every host and every output gives it."""

from collections import defaultdict

from stillheart.gadgets.mrd.identity import SliceKey
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.results import MOCO_ONLINE
from stillheart.gadgets.verdict import Finding, Verdict


class Tally:
    """Folds the findings of a scan's replies.

    A revision replaces what was said of its series before. An online frame is a preview that refinement replaces,
    so its findings stay on that image.
    """

    def __init__(self) -> None:
        self._said: dict[SliceKey | None, Verdict] = defaultdict(Verdict)  # by the key of the replies
        self._revisions: dict[SliceKey | None, int] = defaultdict(int)

    def add(self, reply: Reply) -> None:
        """Take one reply into account."""
        if reply.revision > self._revisions[reply.key]:
            self._revisions[reply.key], self._said[reply.key] = reply.revision, Verdict()
        if reply.name != MOCO_ONLINE.name:
            self._said[reply.key] |= reply.verdict

    def fail(self, finding: Finding) -> None:
        """Add the error that ended the scan."""
        self._said[None] |= finding

    def of(self, key: SliceKey) -> Verdict:
        """What the images of one series say, and what any other image says of that series."""
        return self._said[key] | Verdict(tuple(each for each in self.whole().findings if each.key == key))

    def whole(self) -> Verdict:
        """The verdict on the scan."""
        verdict = Verdict()
        for said in self._said.values():
            verdict |= said
        return verdict

    def warnings(self) -> list[str]:
        """One line for each series that is not `ok`, and one for anything else that is wrong with the scan."""
        verdicts = {str(key): self.of(key) for key in list(self._said) if key is not None}
        told = {finding for verdict in verdicts.values() for finding in verdict.findings}
        verdicts["The scan"] = Verdict(tuple(each for each in self.whole().findings if each not in told))
        return [f"{name} is {each.outcome.value}: {each.reason}" for name, each in verdicts.items() if each.reason]
