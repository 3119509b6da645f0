import pytest

from stillheart.gadgets.mrd.condition import NATIVE, POST_CONTRAST, REST, STRESS, condition_of
from stillheart.gadgets.mrd.table import FrameTable


@pytest.mark.parametrize(
    ("names", "agent", "expected"),
    [
        (("MOLLI", "t1map"), False, ("", "")),
        (("T2prep posterior",), False, ("", "")),
        (("MOLLI_Gadgetron",), False, ("", "")),
        (("MOLLI gadobutrol",), False, (POST_CONTRAST, "")),
        (("MOLLI no gad",), False, (NATIVE, "")),
        (("MOLLI without Gd",), False, (NATIVE, "")),
        (("MOLLI_before_Gd",), False, (NATIVE, "")),
        (("MOLLI",), True, (POST_CONTRAST, "")),
        (("MOLLI_pre_Gd",), True, (NATIVE, "")),
        (("heart", "MOLLI post Gd"), False, (POST_CONTRAST, "")),
        (("native adenosine",), False, (NATIVE, STRESS)),
        (("perf_REST", "StressPerf"), False, ("", REST)),
    ],
)
def test_the_first_name_that_says_gives_the_condition(names, agent, expected):
    assert condition_of(FrameTable(1, names=names, contrast_agent=agent)) == expected
