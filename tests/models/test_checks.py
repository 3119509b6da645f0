"""Each rule's limit, between a value that passes and one that fails. They are written out, so a changed limit shows."""

import pytest

from stillheart.gadgets.verdict import Outcome, findings_of
from stillheart.models.checks import Checked, Rule

# By code: (passes, fails).
SIDES = {
    "too_many_left_out": (0.333, 0.334),
    "only_noise": (0.201, 0.199),
    "made_worse": (False, True),
    "methods_disagree": (0.99, 1.01),
    "motion_left": (1.99, 2.01),
    "frame_off": (3.49, 3.51),
    "outlier_kept": (False, True),
    "cavity_changes": (1.249, 1.251),
    "curve_unsampled": (False, True),
    "frames_scaled": (False, True),
    "coverage": (0.501, 0.499),
    "precision_lost": (2.49, 2.51),
    "misfit": (0.499, 0.501),
    "too_noisy": (0.499, 0.501),
    "weak_inversion": (0.949, 0.951),
    "no_such_tissue": (0.499, 0.501),
    "blood_misfit": (0.0319, 0.0321),
    "rests_unknown": (49.9, 50.1),
    "rests_short": (0.199, 0.201),
    "contrast_changes": (False, True),
    "sign_unknown": (0.601, 0.599),
    "flow_misfit": (0.99, 1.01),
    "no_signal": (0.499, 0.501),
    "flow_noisy": (0.299, 0.301),
    "bolus_gap": (0.99, 1.01),
    "ends_early": (14.1, 13.9),
    "input_uncorrected": (False, True),
    "other_muscle": (11.9, 12.1),
    "level_unknown": (False, True),
    "blood_uncertain": (False, True),
    "ecv_low": (15.1, 14.9),
    "ecv_high": (84.9, 85.1),
    "flow_falls": (1.49, 1.51),
    "stale_baseline": (1.099, 1.101),
    "segment_coverage": (0.701, 0.699),
    "segment_suspect": (0.333, 0.334),
    "septum_unseen": (False, True),
}
# What the messages ask for.
DETAILS = {"n_left_out": 3, "n_frames": 8, "frame": 2, "numbers": "2", "n_valid": 5, "n_pixels": 40}
DETAILS |= dict.fromkeys(("reason", "lost", "region", "evidence", "cause"), "something")


def checked(code, value):
    return Rule[code.upper()].check(value, **DETAILS)


def test_every_rule_has_a_row():
    assert set(SIDES) == {rule.code for rule in Rule}


@pytest.mark.parametrize("code", SIDES)
def test_a_value_just_within_the_limit_raises_no_doubt(code):
    check = checked(code, SIDES[code][0])
    result = Checked(checks=(check,))
    assert not check.failed
    assert result.risk <= 1
    assert result.doubt == ""
    assert list(findings_of(result.checks, None)) == []


@pytest.mark.parametrize("code", SIDES)
def test_a_value_just_beyond_the_limit_is_a_doubt_and_a_finding(code):
    check = checked(code, SIDES[code][1])
    result = Checked(checks=(check,))
    assert check.failed
    assert result.risk > 1
    (finding,) = findings_of(result.checks, None)
    assert (finding.code, finding.message) == (code, result.doubt)
    assert finding.severity is (Outcome.WORSE if code == "made_worse" else Outcome.UNRELIABLE)


@pytest.mark.parametrize("rule", Rule, ids=lambda rule: rule.code)
def test_the_limit_itself_passes(rule):
    assert not checked(rule.code, rule.limit).failed


def test_every_failed_check_is_reported_and_each_remedy_once():
    checks = (checked("motion_left", 3), checked("coverage", 0.9), checked("frame_off", 5))
    assert [finding.code for finding in findings_of(checks, None)] == ["motion_left", "frame_off"]
    assert Checked(checks=checks).doubt == f"{checks[0].message}; {checks[2].message}; {checks[0].remedy}"
