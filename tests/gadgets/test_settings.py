import dataclasses
import json
import pickle

import disc
import numpy as np
import pytest
from support import configuration, exchange, mrd_header, mrd_images, stillheart

from stillheart.gadgets.hosts.defaults import Defaults
from stillheart.gadgets.hosts.parameters import read_parameters
from stillheart.gadgets.hosts.server import listening
from stillheart.gadgets.mrd import wire
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import Settings

MOLLI = disc.molli()


def test_a_chain_has_only_its_own_settings_and_unknown_is_none():
    molli, perfusion = Settings("molli"), Settings.parse({"pipeline": "perfusion", "n_pulses": "30", "tr_ms": ""})
    assert not hasattr(molli, "saturation_ms")
    assert (perfusion.saturation_ms, perfusion.tr_ms, perfusion.n_pulses) == (None, None, 30)
    assert pickle.loads(pickle.dumps(dataclasses.replace(molli, rpca=False))) == Settings("molli", rpca=False)


def test_another_chains_setting_is_passed_over_aloud_and_a_mistyped_one_is_refused(caplog):
    assert Settings.parse({"pipeline": "molli", "saturation_ms": "110"}) == Settings("molli")
    assert "no use for saturation_ms" in caplog.text
    with pytest.raises(ScanError, match="Unknown setting 'saturation'"):
        Settings.parse({"pipeline": "molli", "saturation": "110"})


def test_a_servers_defaults_neither_refuse_nor_hijack_another_chains_scan():
    images = mrd_images(np.abs(MOLLI.images), MOLLI.pixel_mm, "set", disc.MOLLI_TI_MS)
    defaults = {"method": "paper", "pipeline": "recon", "molli.displacement": "true"}
    with listening("127.0.0.1", 0, defaults=defaults) as port:
        molli, unnamed, perfusion = (
            exchange(port, chain, mrd_header(), images) for chain in ("molli", configuration(), "perfusion")
        )
    assert {"T1", "DISPLACEMENT"} <= set(molli)
    assert set(unnamed) == {"ORIG"}
    assert "DISPLACEMENT" not in perfusion
    np.testing.assert_allclose(perfusion["MOCO"][-1].data, perfusion["ORIG"][-1].data, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"colour": "red"}, "Unknown setting"),
        ({"recon.rpca": "false"}, "recon has no setting"),
        ({"other.rpca": "false"}, "Unknown chain"),
        ({"saturation_ms": "0"}, "saturation_ms is 0"),
        ({"echo_ms": "0.001"}, "echo_ms is 0.001"),
        ({"method": "paper", "backbone": "cnn"}, "no backbone"),
    ],
)
def test_a_wrong_default_stops_the_server_from_starting(given, cause):
    with pytest.raises(ScanError, match=cause):
        Defaults(given)


@pytest.mark.parametrize(
    "setting", ["haematocrit=0.42", "sasha.haematocrit=42", "mask=m.nii", "condition=rest", "keep=1"]
)
def test_a_patients_value_is_no_default_of_a_server(setting):
    with (
        pytest.raises(ScanError, match="one patient's"),
        listening("127.0.0.1", 0, defaults=dict([setting.split("=")])),
    ):
        pass


def test_the_preparation_times_and_the_echo_time_each_reach_their_own_chain():
    settings = Defaults({"te_ms": "0,25,55", "echo_ms": "1.1"}).of_all()
    assert (settings["t2"].te_ms, settings["perfusion"].echo_ms) == ((0, 25, 55), 1.1)
    assert Settings.parse({"pipeline": "perfusion", "te_ms": "0,25,55"}) == Settings("perfusion")


@pytest.mark.parametrize("prefix", ["", "arterial_"])
@pytest.mark.parametrize(
    "command",
    [
        "run perfusion scan.npz -o out --set ",
        "batch perfusion scan.npz -o out --set ",
        "exam scan.npz -o out --set ",
        "exam scan.npz -o out --set perfusion.",
        "serve --port 0 --set ",
    ],
)
def test_an_echo_time_under_its_former_name_stops_a_command(command, prefix, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("stillheart.cli.commands.serve.threading", None)  # a server that did start fails, and ends
    assert stillheart(*f"{command}{prefix}te_ms=1.1".split()) == 1
    assert f"give {prefix}echo_ms=1.1" in capsys.readouterr().err


@pytest.mark.parametrize(("key", "setting"), [("teMs", "echo_ms"), ("arterialTeMs", "arterial_echo_ms")])
def test_a_dialog_with_the_former_name_is_refused_unless_it_leaves_the_time_unset(key, setting):
    def parsed(value):
        parameters = read_parameters(wire.Text(json.dumps({"parameters": {key: value}})))
        return Settings.parse({"pipeline": "perfusion"} | parameters.settings)

    assert parsed(0) == Settings("perfusion")
    with pytest.raises(ScanError, match=f"give {setting}=1.1"):
        parsed(1.1)
