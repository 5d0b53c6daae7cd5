from pathlib import Path

import openpyxl
import pytest
from pictures import save

from coreshift.config.datasets import parse_pair
from coreshift.errors import CoreshiftError
from coreshift.pipeline.readers import read

CLEAN = "id,label\n007,good\n07,bad\né 1,good\n"


def labels(text, **keys):
    for name in ("007.png", "sub/07.JPG", "é 1.png"):
        save(f"set/{name}")
    Path("set/t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    source = {"root": "set", "table": "t.csv", "image": "id", "label": "label", "normal": "good", **keys}
    listing = read(parse_pair("mine", {"main": source}).main, "mine.main")
    return {Path(sample.path).stem: sample.novel for sample in listing.samples}, listing.unusable


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.upper(),
        CLEAN.replace("good", "good.", 1),
        CLEAN.replace("good", "\uff47ood", 1),
        CLEAN.replace(",", " , "),
        CLEAN.replace("é", "e\u0301"),
        "sep=,\nLabels of March\n\n" + CLEAN,
        CLEAN + CLEAN,
        CLEAN.replace("\n07,", "\nsub\\07.jpg,"),
        'note;label;id\n"a;\nb";good;007\nx, y;bad;07\n;good;é 1',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(here, text):
    assert labels(text) == ({"007": False, "07": True, "é 1": False}, [])


def test_numeric_labels_match_in_any_spelling(here):
    assert labels('id,label\n007,1.0\n07,10\né 1,"1,0"\n', normal=1)[0] == {"007": False, "07": True, "é 1": False}


@pytest.mark.parametrize("novel", ["abnormal", "anomaly", "anormal"])
def test_a_misspelt_normal_label_is_not_taken_for_a_novel_one(here, novel):
    found, (problem,) = labels(f"id,label\n007,normal\n07,{novel}\né 1,nromal\n", normal="normal")
    assert found == {"007": False, "07": True}
    assert "line 4: `nromal` may be a misspelt `normal`" in problem


def test_all_bad_rows_are_named_with_their_lines(here):
    _, unusable = labels(CLEAN + "7,good\n8,bad\n007,\n07,bda\n", novel="bad")
    assert [problem.split(":")[0] for problem in unusable] == [f"set/t.csv, line {line}" for line in (5, 6, 7, 8)]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (CLEAN, {"label": "lable"}, r"mine\.main\.label: .* no column `lable`. Did you mean `label`"),
        (CLEAN, {"normal": "ok"}, r"mine\.main\.normal: no row .* bad, good"),
        (CLEAN + "007,bad\n", {}, "line 2 and .* line 5 disagree"),
        (CLEAN.encode("cp1252"), {}, "not UTF-8"),
        (CLEAN.replace("007,good", '007,"good'), {}, "quotes"),
        ("id,label,Label\n007,good,bad\n", {}, "two columns"),
        ("", {}, "empty"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(here, text, keys, message):
    with pytest.raises(CoreshiftError, match=message):
        labels(text, **keys)


def test_an_id_that_fits_two_files_is_refused(here):
    save("set/007.bmp")
    with pytest.raises(CoreshiftError, match=r"could be set/007\.bmp or set/007\.png"):
        labels(CLEAN)


@pytest.mark.parametrize("notes", [('"as above', "seen", "seen"), ('"', '"', "seen"), ('5" wide', '"left', 'edge"')])
def test_a_stray_quote_in_an_unused_column_never_drops_rows(here, notes):
    text = "id,label,note\n007,good,{}\n07,bad,{}\né 1,good,{}\n".format(*notes)
    line = 2 + [note[0] for note in notes].index('"')
    with pytest.raises(CoreshiftError, match=f"line {line}: a quoted cell starts here"):
        labels(text)


@pytest.mark.parametrize("missing", ["#N/A", "NA", "?", "", "n/a", "NaN", "#VALUE!", "-"])
def test_a_missing_label_is_named_and_never_novel(here, missing):
    found, (problem,) = labels(f"id,label\n007,good\n07,bad\né 1,{missing}\n")
    assert (found, "line 4: it has no label" in problem) == ({"007": False, "07": True}, True)


def test_a_word_for_no_value_is_a_label_where_it_is_listed(here):
    assert labels("id,label\n007,none\n07,NA\né 1,?\n", normal="none", novel="NA", ignore="?") == (
        {"007": False, "07": True},
        [],
    )


@pytest.mark.parametrize("key", ["where", "train"])
def test_a_blank_cell_that_would_decide_a_row_is_named(here, key):
    text = "id,label,site,scanner\n007,good,a,x\n07,bad,,x\né 1,good,,y\n"
    _, unusable = labels(text, **{key: {"site": "a", "scanner": "x"}})
    assert unusable == ["set/t.csv, line 3: `site` has no value"]


def test_an_excel_workbook_reads_like_its_csv(here):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this study"])
    for name, rows in [("March", [[7, "good"], ["07", "bad"]]), ("April", [["é 1", "good"], ["07", "#N/A"]])]:
        sheet = book.create_sheet(name)
        for row in [["Labels"], [], ["ID", "Label"], *rows]:
            sheet.append(row)
    book["March"]["A4"].number_format = "000"
    Path("set").mkdir()
    book.save("set/t.xlsx")
    found, (problem,) = labels("", table="t.xlsx")
    assert found == {"007": False, "07": True, "é 1": False}
    assert problem.startswith("set/t.xlsx, sheet April, row 5: it has no label")
