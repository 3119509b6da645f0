import pytest

from stillheart.gadgets.maps.saturation import sequence_of, settings_used
from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.settings import Settings

SATURATION = {"saturation_ms": 110, "arterial_saturation_ms": 25}


def header_with(parameters):
    entries = "".join(
        f"<userParameterDouble><name>{name}</name><value>{value}</value></userParameterDouble>"
        for name, value in parameters.items()
    )
    return Header(f"<ismrmrdHeader><userParameters>{entries}</userParameters></ismrmrdHeader>".encode())


@pytest.mark.parametrize(
    ("in_header", "given", "expected_ms"),
    [
        ({}, {}, (None, None)),
        ({"te_ms": 1.1}, {}, (1.1, 1.1)),
        ({"te_ms": 1.1, "arterial_te_ms": 0.7}, {}, (1.1, 0.7)),
        ({"echo_ms": 1.1, "arterial_echo_ms": 0.7}, {}, (1.1, 0.7)),
        ({"te_ms": 1.1, "arterial_te_ms": 0.7}, {"echo_ms": 1.3}, (1.3, 0.7)),
        ({"te_ms": 1.1, "arterial_te_ms": 0.7}, {"arterial_echo_ms": 0.5}, (1.1, 0.5)),
    ],
)
def test_the_echo_time_comes_from_its_setting_or_else_from_the_header(in_header, given, expected_ms):
    header, settings = header_with(SATURATION | in_header), Settings("perfusion", **given)
    for arterial, name, time_ms in zip((False, True), ("echo_ms", "arterial_echo_ms"), expected_ms):
        sequence = sequence_of(header, settings, arterial=arterial)
        used = {figure.name[1]: figure.value for figure in settings_used(None, sequence, arterial=arterial)}
        assert sequence.te_ms == used[name] == time_ms
