"""A study's sheet: how it is read, and which scan each row reaches."""

from pathlib import Path

import pytest

from stillheart.cli import sheet_rules
from stillheart.cli.sheet import read_sheet
from stillheart.gadgets.files.found import Origin
from stillheart.gadgets.mrd.errors import ScanError
from stillheart.gadgets.settings import Settings

CLEAN = "exam,scan,haematocrit,levels,leave_out,condition\nMüller,12,0.42,base mid,0 3,post-contrast\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "study.csv").write_bytes(text.encode(encoding))
        return read_sheet(tmp_path / "study.csv")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "Study 7, exam list;;;;;\r\n;;;;;\r\nExam;SCAN;Haematocrit;Levels;Leave out;Condition\r\n;;;;;\r\n"
        "Müller;12;0,42;Base, Mid;0,3;Post contrast\r\n",
        "sep=\t\nexam\tscan\thematocrit\tlevels\tleave_out\tcondition\t#age\n Müller \t12\t42 %\tbase;mid\t0; 3\t"
        "POST-CONTRAST\t61\n",
        '"","exam","scan","haematocrit","levels","leave_out","condition","keep"\n'
        '"1","Müller",12,"0,420","base,mid","0,3","post_contrast",NA\n',
    ],
    ids=["excel", "typed", "r"],
)
def test_a_sheet_as_users_save_it_reads_as_a_clean_one(read, text, encoding):
    ((_, *found),), ((_, *clean),) = read(text, encoding), read(CLEAN)
    assert found == clean
    assert clean[3] == {"haematocrit": "0.42", "levels": "base mid", "leave_out": "0 3", "condition": "post-contrast"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("exam,haematocit\na,0.4", "did you mean haematocrit"),
        ("exam,haematocrit\n\na,0,42", "Row 3 .* under no heading"),
        ("exam,haematocrit\na,high", "Row 2 .* must be a number"),
        ("exam,mask\na,lost.nii", "lost.nii is not there"),
        ("scan,chain\n3,t1", "Unknown chain"),
        ("scan,keep,Keep\n3,1,2", "two columns"),
        ("a,0.42", "no row of headings"),
    ],
)
def test_a_fault_of_the_sheet_is_named(read, text, cause):
    with pytest.raises(ScanError, match=cause):
        read(text)


def haematocrit(rows, exam, series):
    rows = sheet_rules.with_sources(rows, {Path(name): Path(name) for name in ("007", "b")}, [])
    origin = Origin(f"series {series}", (Path(exam, "5"),), series=(series,))
    return sheet_rules.choose(Settings("molli", haematocrit=0.3), rows, origin).settings.haematocrit


def test_the_more_particular_row_wins_in_any_order_and_any_row_wins_over_the_command_line(read):
    lines = ["7,5,,0.44", "7,,,0.42", ",,molli,0.41", ",,,0.40", ",,sasha,0.5"]
    for order in (lines, lines[::-1]):
        rows = read("\n".join(["exam,scan,chain,haematocrit", *order]))
        assert [haematocrit(rows, *scan) for scan in (("007", 5), ("007", 6), ("b", 5))] == [0.44, 0.42, 0.41]


def test_rows_that_contradict_each_other_or_name_no_input_are_refused(read):
    with pytest.raises(ScanError, match=r"Rows 2 and 3 .* differ in the haematocrit"):
        haematocrit(read("exam,haematocrit\nb,0.4\nB,0.5"), "b", 5)
    with pytest.raises(ScanError, match=r"Row 2 .* no input is called 'NA'"):
        haematocrit(read("exam,haematocrit\nNA,0.4"), "b", 5)
