"""What the conformance check finds, whichever chain it is about."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stillheart.simulator.clients.neutral import Exchange

Judgement = tuple[bool, str]  # whether it passed, and what was measured


@dataclass(frozen=True)
class Claim:
    """One claim about one chain, with what was measured."""

    chain: str
    claim: str
    passed: bool
    detail: str


def judged(chain: str, answer: Exchange, tests: dict[str, Callable[[], Judgement]]) -> Iterator[Claim]:
    """The claim on the protocol, then one for each test. A test raises `LookupError` if its images are missing."""
    yield Claim(chain, "protocol", not answer.errors, "; ".join(answer.errors) or "closed without an error")
    for claim, test in tests.items():
        try:
            yield Claim(chain, claim, *test())
        except LookupError as missing:
            yield Claim(chain, claim, False, str(missing))
