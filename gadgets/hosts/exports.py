"""A DICOM export that arrives as MRD images. Which of them make up the scan is known only when all have come."""

import dataclasses
from collections.abc import Iterable, Iterator

from stillheart.gadgets.files.arrays import Choice
from stillheart.gadgets.files.dicom.converted import for_converter, read_converted
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.limits import Budget
from stillheart.gadgets.mrd.records import Data, Image
from stillheart.gadgets.mrd.timing import TICK_MS
from stillheart.gadgets.output.reply import Reply
from stillheart.gadgets.pipeline import replies
from stillheart.gadgets.settings import Settings
from stillheart.gadgets.store import Store


def replies_to_export(messages: Iterable[wire.Message], settings: Settings, store: Store) -> Iterator[Reply]:
    """As `replies`, in the conventions of the converter. If the stream breaks off, what has come is still used."""
    images, budget, cut = [], Budget("images"), None
    try:
        for image in messages:
            if isinstance(image, Image):
                budget.claim(max(image.data.nbytes, 4 * image.data.size) + len(str(image.meta)))
                images.append(image)
    except (OSError, ScanError) as error:
        cut = error
    try:
        scan = read_converted(images, settings.chain, Choice(prepared_ms=settings.prepared_ms()))
    except ScanError as error:
        raise cut or error from None

    def items() -> Iterator[Data]:
        yield from scan.items
        if cut:
            raise cut

    settings = dataclasses.replace(settings, tick_ms=TICK_MS)  # the stamps are now our own
    for reply in replies(items(), scan.header, settings, store):
        yield dataclasses.replace(reply, image=for_converter(reply, scan.header))
