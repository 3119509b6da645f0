import ismrmrd
import numpy as np
import pytest

from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.mrd.records import Image
from stillheart.gadgets.mrd.timing import INVERSION
from stillheart.gadgets.recon.given_times import GivenTimesStage
from stillheart.gadgets.stage import flow


def given(kinds):
    images = [Image.of(np.ones((2, 2), np.float32), ismrmrd.ImageHeader(), {"InversionTime": "7"}) for _ in kinds]
    for image, kind in zip(images, kinds):
        image.head.image_type = kind
    return [image.number("InversionTime") for image in flow(images, [GivenTimesStage(INVERSION, (100, 900))])]


def test_given_times_replace_those_of_the_frames_and_skip_phase_images():
    assert given([ismrmrd.IMTYPE_MAGNITUDE, ismrmrd.IMTYPE_PHASE] * 2) == [100, 7, 900, 7]


@pytest.mark.parametrize("n_frames", [1, 3])
def test_another_number_of_frames_is_refused(n_frames):
    with pytest.raises(ScanError, match="ti_ms has 2 inversion times"):
        given([ismrmrd.IMTYPE_MAGNITUDE] * n_frames)
