"""Which pixels of a map should not be used, and why, so that the probe and a reader's regions can say so."""

from stillheart.cli.results.report import answer
from stillheart.cli.results.report.overlays import Wall
from stillheart.cli.results.summary import Summary
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.pairs.record import SUSPECT_KEY, stated_in
from stillheart.gadgets.verdict import Outcome
from stillheart.models.anatomy.wall import LEFT_CAVITY, WALL
from stillheart.models.core.arrays import Mask


def pixels_by_reason(
    name: str, entry: Summary, wall: Wall | None, segmentation: Image | None
) -> dict[str, Mask | None]:
    """The unreliable pixels of a slice's series `name`, where None stands for all.

    A map without segments, such as an SD, shares those of the slice's first map.
    """
    rows = answer.rows_of(entry, name) or answer.rows_of(entry, next(iter(answer.quantities(entry)), ""))
    if not rows:
        return {} if Outcome(entry["verdict"]).usable else {f"the slice is {entry['verdict']}": None}
    if all(row["doubt"] for row in rows):
        return {rows[0]["doubt"]: None}
    found: dict[str, Mask | None] = {}
    if segmentation and SUSPECT_KEY in segmentation.meta:
        found["the value or the contour is in doubt here"] = stated_in(segmentation)[0]
    if wall:
        regions = {"blood": wall.labels == LEFT_CAVITY, **(wall.segments or {"wall": wall.labels == WALL})}
        for row in rows:
            if row["doubt"] and row["name"] in regions:
                found[f"{row['name']}: {row['doubt']}"] = regions[row["name"]]
    return found
