"""The planned poses that a sequence states in its header, so that even a slice's first shot can be steered."""

import ismrmrd
import numpy as np

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.tracking.updates import POSE_KEYS

PLAN_PARAMETER = "planned_pose_{}"  # a user parameter for each slice number


def stated_plan(header: Header, like: ismrmrd.ImageHeader) -> Image | None:
    """An empty frame in the pose that is stated for the slice of `like`, if any. A bad one is a `ScanError`."""
    name = PLAN_PARAMETER.format(like.slice)
    if not (text := header.text(f"userParameters/*[name='{name}']/value")):
        return None
    size_mm = tuple(header.number(f"encoding[1]/reconSpace/fieldOfView_mm/{axis}") for axis in "xyz")
    try:
        pose = np.array(text.replace(",", " ").split(), float).reshape(len(POSE_KEYS), 3)
        fields = {field: tuple(row) for field, row in zip(POSE_KEYS, pose)}
        frame = Image.of(np.zeros((1, 1), np.float32), like, {}, field_of_view=size_mm, **fields)
        frame.plane()
    except ValueError:
        raise ScanError(f"the header's {name} is not the 12 numbers of {', '.join(POSE_KEYS)}") from None
    return frame
