"""Lists as people, pandas and spreadsheets write them give the same entries, or say why not."""

import pytest

from streamloader.formats.lists import label_list
from streamloader.formats.lists.table import BadLine
from streamloader.formats.lists.typed_text import split_lines


def parse(text):
    return label_list.parse(split_lines(text))


@pytest.mark.parametrize(
    "text",
    [
        "#made from all.csv\na.jpg 7\nb c.jpg 3.00\n",
        "filename,label\na.jpg,7\nb c.jpg,3\n",
        "a.jpg 7.000000000000000000e+00\nb c.jpg 3E+00\n",
        "file,label\na.jpg,7.00E+00\nb c.jpg,\N{FULLWIDTH DIGIT THREE}\n",
        "name label\na.jpg 7\nb c.jpg 3\n",
        'label file\n7 a.jpg\n3 "b c.jpg"\n',
        "sep=,\na.jpg,7\nb c.jpg,3\n",
        "sep=,\n7,a.jpg\n3,b c.jpg\n",
        "7,a.jpg\n3,b c.jpg\n",
        '7 a.jpg\n3 "b c.jpg"\n',
        ",path,target\n0,a.jpg,7.0\n1,b c.jpg,3.0\n",
        ",0,1\n0,a.jpg,7\n1,b c.jpg,3\n",
        "0,1\na.jpg,7\nb c.jpg,3\n",
        '"","file.name","class.id"\n"1","a.jpg",7\n"2","b c.jpg",3\n',
        "Datei;Klasse;;\r\na.jpg;7,0;;\r\n;;;\r\nb c.jpg;3,0;;\r\n",
        "sep=;\nImage Path;Width;Label\na.jpg;640;7\nb c.jpg;;3\n",
        "Export 2024\n\nid\tLabel\timage\tmask\n1\t7\ta.jpg\tm.png\n2\t3\tb c.jpg\tn.png\n",
        'file,caption,label\na.jpg,"one,\n# two",7\n# checked\n b c.jpg , x , 3\n',
        "file,label\na.jpg,7\nfile,label\nb c.jpg,3\n",
        "file,y,age\na.jpg,7,1\nb c.jpg,3,1\n",
        "x,y\na.jpg,7\nb c.jpg,3\n",
        "No.,image_id,file,grade\n1,5,a.jpg,7\n2,6,b c.jpg,3\n",
        "Survey of 2024 plots,,\n\nfilename,width,grade\na.jpg,1,7\nb c.jpg,1,3\n",
        "file,label,2024\na.jpg,7,1\nb c.jpg,3,1\n",
    ],
)
def test_numbered_labels(text):
    found = parse(text)
    assert (found.names, list(found.labels), found.classes) == (["a.jpg", "b c.jpg"], [7, 3], None)


@pytest.mark.parametrize(
    "text",
    [
        "#a.jpg,été\nb.jpg,cat\nc.jpg,e\u0301te\u0301\n",
        "été;#a.jpg\ncat;b.jpg\nété;c.jpg\n",
        "file label\n#a.jpg été\nb.jpg cat\nc.jpg été\n",
        "#a.jpg été\nb.jpg cat\nc.jpg été\n",
        "id,image,breed\n1,#a.jpg,été\n2,b.jpg,cat\n3,c.jpg,été\n",
    ],
)
def test_class_names_are_numbered_in_sorted_order(text):
    found = parse(text)
    assert found.names == ["#a.jpg", "b.jpg", "c.jpg"]
    assert (list(found.labels), found.classes) == ([1, 0, 1], ["cat", "été"])


@pytest.mark.parametrize(
    "name", ["1,2.jpg", "a.jpg,b.jpg", "a; b", "file label", "#1.jpg", 'a"b.jpg']
)
def test_a_name_is_all_that_precedes_the_number(name):
    found = parse(f"{name},5\n{name} 6")
    assert (found.names, list(found.labels), list(found.lines)) == ([name] * 2, [5, 6], [1, 2])


@pytest.mark.parametrize(
    "text", ["a b.jpg\nc.jpg", "file\na b.jpg\nc.jpg", ",path,width\n0,a b.jpg,9\n1,c.jpg,9"]
)
def test_names_without_labels(text):
    found = parse(text)
    assert (found.names, found.labels) == (["a b.jpg", "c.jpg"], None)


@pytest.mark.parametrize(
    ("text", "message", "cured"),
    [
        (
            "0,a.jpg\n1,b.jpg",
            "1: .*'0'.* row numbers.*'label,file'",
            "label,file\n0,a.jpg\n1,b.jpg",
        ),
        (
            "a.jpg,0,train",
            "1: 'a.jpg,0,train' has 3 columns.* heading",
            "file,label,x\na.jpg,0,train",
        ),
        ("file,a,b\na.jpg,0,1", "1: .*'a', 'b' is the label", "file,a,label\na.jpg,0,1"),
        ("file,class,y\na.jpg,0,1", "1: .*'class', 'y' is the label", "file,label,y\na.jpg,0,1"),
        ("a,b,label\na.jpg,b.jpg,1", "1: .*'a', 'b' is the file", "a,file,label\na.jpg,b.jpg,1"),
        (
            "bare,cat\nb.jpg,dog",
            "1: 'bare,cat' may be a heading",
            "file,label\nbare,cat\nb.jpg,dog",
        ),
        ("file,label\na,b.jpg,1", "2: '1' is beyond .* quotes", 'file,label\n"a,b.jpg",1'),
        ('file,label,x\na.jpg,1,"y\nb.jpg,2,z', "2: .* quote", 'file,label,x\na.jpg,1,"y"'),
        ("file,label\na.jpg,1\n\nb.jpg,l", "4: the label 'l' is a name, and '1' on line 2", None),
        ("file,label\na.jpg,cat\nb.jpg,NA", "3: the label 'NA' is neither", None),
        ("file,label\na.jpg,1.000", "2: the label '1.000' is neither", None),
        ("a.jpg,0.5", "1: the label '0.5' is neither", None),
        ("file,label\na.jpg,", "2: the label is empty for 'a.jpg'", None),
        ("a.jpg,cat\nb.jpg,Cat.", "2: the class 'Cat.' is nearly 'cat', on line 1", None),
        ("file,label\n,1", "2: the file's name is empty", None),
        ("a.jpg\nb.jpg 1", "1: 'a.jpg' has no label, and line 2 has one", None),
    ],
)
def test_what_is_unclear_names_the_line_and_a_cure(text, message, cured):
    with pytest.raises(BadLine, match=f"^line {message}"):
        parse(text)
    assert cured is None or parse(cured).labels


@pytest.mark.parametrize("label", ["1.2E+03", "1.5e+00", "1e-01"])
def test_a_label_in_scientific_form_must_be_whole_and_have_all_its_digits(label):
    for start in ("file,label\na.jpg,1.234e+03\n", "#\na.jpg 1.234e+03\n"):
        assert list(parse(start).labels) == [1234]
        with pytest.raises(BadLine, match="line 3"):
            parse(f"{start}b.jpg,{label}")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_class_name_may_end_in_a_number(delimiter):
    found = parse("a.jpg|Boeing 737\nb.jpg|Airbus 320\nc.jpg|Cessna\n".replace("|", delimiter))
    assert (found.names, list(found.labels)) == (["a.jpg", "b.jpg", "c.jpg"], [1, 0, 2])


def test_coordinates_and_row_numbers_are_not_taken_for_labels():
    with pytest.raises(BadLine, match="which of 'x', 'y', 'species' is the label"):
        parse("file,x,y,species\na.jpg,1,7,ant\nb.jpg,2,9,bee\n")
    with pytest.raises(BadLine, match="'level_0' counts up"):
        parse("level_0,file\n0,a.jpg\n1,b.jpg\n")
    for word in ("No.", "idx", "image_id"):
        assert parse(f"{word},path\n5,a.jpg\n9,b.jpg\n").labels is None
