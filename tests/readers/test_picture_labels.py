"""The true labels of a folder's pictures, as `read` and `predict` score them."""

import pytest

from digitlab.core.errors import DigitlabError
from digitlab.readers import Hints
from digitlab.readers.folders import picture_labels


def labels_of(folder, pictures, tables=None, **hints):
    for name, text in (dict.fromkeys(pictures, "") | (tables or {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    labels, from_table = picture_labels(
        folder, [folder / name for name in pictures], Hints(**hints)
    )
    return [labels.get(folder / name) for name in pictures], from_table


PICTURES = ["a.png", "my scan 1.jpg", "c.png", "unlisted.png"]
TABLES = [
    "file,label\na.png,007\nmy scan 1.jpg,12 34\nc.png,\n",
    "a.png,007\nc.png\nmy scan 1.jpg,12 34\n",
    "007\ta\n12 34\tmy scan 1\n\tc\n",
    "\ufeffScans\r\n\r\n;File;By;Truth;\r\n;a.png;A;007;\r\n;my scan 1.jpg;B;12 34;\r\n;c.png;;;",
    "A.PNG,007\nmy\xa0scan 1.jpg,12 34\nc.png,\n",
    'file,note,label\na.png,"two\nlines",007\nmy scan 1.jpg,,12 34\nc.png,,\n',
    "0,a.png,007\n1,my scan 1.jpg,12 34\n2,c.png,\n3,unlisted.png,NA\n4,deleted.png,5\n",
    'path|y|class\n"C:\\scans\\a.png"|1|"007"\n./my scan 1.jpg|2|12 34\nc.png|3|""\n',
]


@pytest.mark.parametrize("table", TABLES)
def test_a_table_gives_labels_as_written(tmp_path, table):
    expected = ["007", "12 34", "", None]
    assert labels_of(tmp_path, PICTURES, {"labels.csv": table}) == (expected, True)


def test_row_numbers_are_not_taken_for_the_names_of_numbered_pictures(tmp_path):
    for extension in (".png", ""):
        table = f",file,label\n0,2{extension},7\n1,0{extension},8\n2,1{extension},9\n"
        found = labels_of(tmp_path, ["0.png", "1.png", "2.png"], {"labels.csv": table})
        assert found == (["8", "9", "7"], True)


def test_each_folder_may_have_its_own_table(tmp_path):
    tables = {"may/labels.csv": "a.png,1", "june/labels.csv": "a.png,2\na.jpg,3"}
    found = labels_of(tmp_path, ["may/a.png", "june/a.png", "june/a.jpg"], tables)
    assert found == (["1", "2", "3"], True)


def test_folders_give_labels_unless_a_table_has_a_label_column(tmp_path):
    pictures = ["12/a.png", "train/007/b.png", "3/test/c.png", "loose.png"]
    by_folder = ["12", "007", "3", None], False
    assert labels_of(tmp_path, pictures) == by_folder
    assert labels_of(tmp_path, pictures, {"a.csv": "file,writer\na.png,Ada"}) == by_folder
    assert labels_of(tmp_path, pictures, {"a.csv": "file,text\na.png,5"})[0][0] == "5"
    assert labels_of(tmp_path, pictures, label_column="none") == by_folder
    assert labels_of(tmp_path / "12", ["a.png"]) == (["12"], False)


@pytest.mark.parametrize("table", ["", "Scanned on 12 May"])
def test_notes_give_no_labels(tmp_path, table):
    assert labels_of(tmp_path, ["a.png", "b.png"], {"a.csv": table}) == ([None, None], False)


@pytest.mark.parametrize(
    "table",
    [
        "a.png\nb.png",
        "file,width,height\na.png,30,40",
        "input,label,probability\na.png,3,0.99",
        "a.png,3\na.png,4",
    ],
)
def test_a_table_of_the_pictures_without_labels_is_named(tmp_path, table):
    with pytest.raises(DigitlabError, match=r"a\.csv names the pictures"):
        labels_of(tmp_path, ["a.png", "b.png"], {"a.csv": table})


def test_the_hint_chooses_the_column(tmp_path):
    tables = {"a.csv": "file,text,value\na.png,1,2"}
    with pytest.raises(DigitlabError, match="label_column=NAME"):
        labels_of(tmp_path, ["a.png"], tables)
    assert labels_of(tmp_path, ["a.png"], label_column="value") == (["2"], True)
    assert labels_of(tmp_path, ["a.png"], label_column="first") == (["1"], True)


def test_a_label_table_that_cannot_be_read_is_not_taken_for_notes(tmp_path):
    (tmp_path / "labels.csv").write_text("a.png,3", encoding="utf-16")
    with pytest.raises(DigitlabError, match=r"labels\.csv: .* Save it as UTF-8"):
        labels_of(tmp_path, ["a.png"])
