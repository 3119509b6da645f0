"""The stage that says, once, what the time stamps mean."""

import dataclasses
from collections.abc import Iterator

from stillheart.gadgets.mrd.clock import Clock
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image, Readout
from stillheart.gadgets.mrd.timing import TICK_MS, Tick
from stillheart.gadgets.recon.dicom_meta import is_converted
from stillheart.gadgets.settings import Settings


class ClockStage:
    """Identified images in; the same images out, each with the `Tick` that `timing` reads. No stamp is changed."""

    def __init__(self, header: Header, settings: Settings) -> None:
        frames = settings.chain.frames
        self._clock = Clock(header, settings.tick_ms, first_pass=frames.first_pass, cine=frames.counter == "phase")

    def push(self, item: object) -> Iterator[object]:
        """Take the evidence of one readout or image."""
        if isinstance(item, Readout):
            self._clock.see(item.head)
        elif isinstance(item, Image):
            for head in sorted(item.readout_heads or (), key=lambda head: head.scan_counter):
                self._clock.see(head)
            # The converter from DICOM writes ticks of 2.5 ms, whoever made the scanner.
            tick = Tick(TICK_MS) if is_converted(item) else self._clock.tick(item)
            item = dataclasses.replace(item, meta=tick.written_into(item.meta))
        yield item

    def close(self) -> tuple[()]:
        """Nothing is held back."""
        return ()
