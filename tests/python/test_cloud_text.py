"""Text as people save it."""

import math

import pytest

import voxact

POINTS = [[289814.15, -2.5, 170], [0.125, 1000, -3]]
CLEAN = "289814.15 -2.5 170\n0.125 1000 -3\n"
COMMAS = CLEAN.replace(" ", ",")


def read(folder, text, name="a.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return voxact.read_cloud(folder / name)


SAME = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": ("x\ty\tz\n" + CLEAN.replace(" ", "\t")).encode("utf-16"),
    "big-endian UTF-16": ("\ufeffZoë 点🙂\n" + CLEAN.replace("-", "\u2212")).encode("utf-16-be"),
    "a title in Latin-1": ("Zoë\n" + CLEAN).encode("latin-1"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n"),
    "empty rows at the end": COMMAS + ",,\n,,\n",
    "empty rows above a header": ",,\n,,\nx,y,z\n" + COMMAS,
    "stray tabs": "x,y,z\n\t\t\n" + COMMAS.replace("\n", "\n\t\t\n"),
    "tabs that line up": "x\t\ty\t\tz\n289814.15\t-2.5\t\t170\n0.125\t\t1000\t\t-3",
    "padded": "  " + CLEAN.replace(" ", " \t  "),
    "tabs": CLEAN.replace(" ", "\t"),
    "commas": COMMAS,
    "commas and blanks": CLEAN.replace(" ", ", "),
    "a comma at the end": COMMAS.replace("\n", ",\n"),
    "an empty first column": ",289814.15,-2.5,170\n,0.125,1000,-3",
    "semicolons": "sep=;\nX;Y;Z\n" + CLEAN.replace(" ", ";"),
    "decimal commas": CLEAN.replace(" ", ";").replace(".", ","),
    "decimal commas and blanks": CLEAN.replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(" ", "\t").replace(".", ","),
    "quoted decimal commas": '"289814,15","-2,5",170\n"0,125",1000,-3',
    "thousands": "289.814,15;-2,5;170\n0,125;1.000;-3",
    "thousands in quotes": '"289,814.15",-2.5,170\n0.125,"1,000",-3',
    "no-break thousands": "289\u00a0814,15 -2,5 170\n0,125 1\u202f000 -3",
    "exponents and signs": "2.8981415E+5 \u22122.5 +170\n.125 1e3 -3.",
    "header": "x y z\n" + CLEAN,
    "header with units": "X (m) Y (m) Z (m)\n" + CLEAN,
    "units, commas and blanks": "X (m), Y (m), Z [m]\n" + COMMAS,
    "a row of units": "Easting,Northing,Elevation\nm,m,m\n" + COMMAS,
    "commented header": "//X,Y,Z\n2\n" + COMMAS,
    "another order": "z,x,y\n170,289814.15,-2.5\n-3,0.125,1000",
    "words and an index": ',name,x,y,z\n0,"a, b",289814.15,-2.5,170\n1,c,0.125,1000,-3',
    "title": "Scan 3 of the north wall, 2024\nby Zoë\n\n" + CLEAN,
    "a title with an axis": "Scan of the north wall\n" + CLEAN,
    "a title with numbers": "Site 4 scan 2 with 1500 points\nOn 2024 01 05 at 12\n" + COMMAS,
    "a title with numbers, and a header": "Scan 2024 01 05\nx y z\n" + CLEAN,
    "a surveyor's height": "X Y H\n" + CLEAN,
    "a title with a comma": "Harbour wall, on the second day\n" + COMMAS,
    "any titles above a header": "North wall scan\nHarbour, north, day 2\nx,y,z\n" + COMMAS,
    "labels": "Date: 2024-01-05 12:00\nOffset: 10 20 30\nScanner: Leica RTC360\n" + CLEAN,
    "a spreadsheet's title": "Harbour report,,\n,,\n" + COMMAS,
    "a title over tabs": "Harbour report\t\t\n\t\t\n" + CLEAN.replace(" ", "\t"),
    "comments in prose": "# this is a comment\n# Source: East Quay\n" + CLEAN,
    "a labelled comment": "# columns: z x y\n170 289814.15 -2.5\n-3 0.125 1000",
    "comments under a header": "x y z\n# x y z are in metres\n" + CLEAN + "# 4 5 6\n//end",
    "ArcGIS": "POINT_X POINT_Y POINT_Z\n" + CLEAN,
    "R's row names": '"x" "y" "z"\n"1" 289814.15 -2.5 170\n"2" 0.125 1000 -3',
    "commas only in the header": '"X","Y","Z"\n' + CLEAN,
    "other delimiters in words": "x,y,z,note\n289814.15,-2.5,170,a; b|c\n0.125,1000,-3,d\te",
    "a semicolon among blanks": "x y z note\n289814.15 -2.5 170 a;b\n0.125 1000 -3 c",
    "rows that begin with #": "colour,x,y,z\n#ff0000,289814.15,-2.5,170\n#2,0.125,1000,-3",
    "rows that begin with //": "path x y z\n//a/b 289814.15 -2.5 170\n//c 0.125 1000 -3",
    "words that begin late": "x,y,z,note\n289814.15,-2.5,170,\n0.125,1000,-3,pole",
    "an inch mark": 'kind,x,y,z\n12" pipe,289814.15,-2.5,170\nb,0.125,1000,-3',
    "count": "2\n" + CLEAN,
    "a count for each scan": "1\n" + CLEAN.replace("\n", "\n1\n", 1),
    "comments": "# 1 2 3\n" + CLEAN.replace("\n", "\n# more\n"),
    "joined files": "x,y,z\n" + COMMAS.replace("\n", "\nx,y,z\n", 1),
}


@pytest.mark.parametrize("name", SAME)
def test_it_reads_like_the_clean_file(name, tmp_path):
    cloud = read(tmp_path, SAME[name])
    assert (cloud.fields, cloud.values.tolist()) == (("x", "y", "z"), POINTS)


def test_missing_values_keep_their_place(tmp_path):
    values = read(tmp_path, "x,y,z,I\n1,,3,4\nNaN,nan,NA,\n5,6,7,8").values
    assert values.nan_to_num(-9).tolist() == [[1, -9, 3, 4], [-9] * 4, [5, 6, 7, 8]]
    for text in ("x,y,z\nNA,NA,NA\n1,2,3", "NA NA NA\n1 2 3", "x,y,z\n5,,\n1,2,3"):
        assert read(tmp_path, text).values[:, 2].nan_to_num(-9).tolist() == [-9, 3]
    assert math.isnan(read(tmp_path, "nan nan nan\n1 2 3").values[0, 0])


@pytest.mark.parametrize("header", ["", "x,y,z\n"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_an_empty_row_above_a_point_may_be_a_missing_one_and_is_refused(
    header, delimiter, tmp_path
):
    line = 3 if header else 2
    with pytest.raises(ValueError, match=f"line {line}: this empty row may be a missing point"):
        read(tmp_path, (header + "1,2,3\n,,\n\n,,\n4,5,6\n").replace(",", delimiter))
    text = header + "1,2,3\nNaN,,\n4,5,6\n,,\n"
    values = read(tmp_path, text.replace(",", delimiter)).values.nan_to_num(-9)
    assert values.tolist() == [[1, 2, 3], [-9] * 3, [4, 5, 6]]


def test_a_row_with_only_a_name_keeps_its_place(tmp_path):
    values = read(tmp_path, "name,x,y,z\npole,,,\n#ff0000,,,\nb,1,2,3").values
    assert values[:, 0].nan_to_num(-9).tolist() == [-9, -9, 1]


def test_further_columns_are_named_only_by_a_header_or_the_format(tmp_path):
    assert read(tmp_path, "1 2 3 4").fields[3:] == ("column4",)
    assert read(tmp_path, "1 2 3 4 5 6 7", "a.pts").fields[3:] == (
        "intensity",
        "red",
        "green",
        "blue",
    )
    assert read(tmp_path, "x,y,z,Scalar_Intensity,R\n1,2,3,4,5").fields[3:] == ("intensity", "red")
    cloud = read(tmp_path, "//X Y Z Scalar field Rf\n1 2 3 4 5")
    assert cloud.fields[3:] == ("field", "red")
    for empty in ("x,y,z\n", "0\n"):
        assert read(tmp_path, empty).values.shape == (0, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n4 5", "line 2: there are 2 values, but the first point has 3"),
        ("1 2 3\n4 5 6 7", "line 2: there are 4 values"),
        ("1 2 oops\n4 5 6", 'line 1: "oops" is not a number'),
        ("1 2 3\nTotal 2 3", 'line 2: "Total" is not a number'),
        ("1,2,3\n#VALUE!,2,3", 'line 2: "#VALUE!" is not a number'),
        ("P1 1 2 3", "needs a header that names x, y and z"),
        ("x,y,z\n1,5,2,5,3,5", "6 values, but the header has 3"),
        ("id,a,b,c\n0,1,2,3", "does not say which columns are x, y and z"),
        ("id lon lat z\n7 1 2 3", "does not say which columns"),
        ("# Point Northing Easting RL\n7 1 2 3", "does not say which columns"),
        ("Northing,Easting,RL\nm,m,m\n1,2,3", "header, .Northing,Easting,RL., does not say"),
        ("P1 1 2 3\nP2 4 5 6\n7 8 9", 'line 1: "P1" is not a number'),
        ("oops 1 2 3\n4 5 6 7", 'line 1: "oops" is not a number'),
        ("3\n1 2 3", "count line says 3 points, but there are 1"),
        ("1,234\t2,500\t3", 'line 1: "1,234" may have a decimal comma or a thousands'),
        ("1,5;2;3\n1.5;2;3", "line 2: .* another decimal mark"),
        ("Nothing here", "no line of it has three numbers"),
        ("1 2 3\r\n\r\n1\0 2", "line 3: there is a zero byte"),
        (CLEAN.encode("utf-16")[:-1], "UTF-16 is damaged or cut short"),
        ("ID E N H\n1 2 3 4", "line 1: its header, .* rename them"),
        ("# id px py pz\n1 2 3 4", "does not say which columns"),
        ("N,E,Z\n1,2,3", "does not say which columns"),
        ("Hoch Rechts Hoehe\n1 2 3", "does not say which columns"),
        ("scan E N H\n1 2 3 4", "does not say which columns"),
        ("Point ID Northing Easting RL\n1 2 3 4", "does not say which columns"),
        ("id,a,b,c\n1 2 3 4", "does not say which columns"),
        ("Punkt;Rechts;Hoch;Hoehe\n1;2;3;4;5", "does not say which columns"),
        ("Scan Rechts Hoch Hoehe\n1 2 3 4", "does not say which columns"),
        ("North wall scan\n1 2 3", "delete the line if it is a title"),
        ("# created by MeshLab\n1 2 3", "delete the line if it is a title"),
        ("Point number Rechts Hoch Hoehe\n1 2 3 4", "does not say which columns"),
        ("Punkt Nr Rechts Wert Hoch Wert Hoehe\n1 2 3 4", "does not say which columns"),
        ("Rechts Hoch Hoehe (m, NN)\n1 2 3", "does not say which columns"),
        ("Номер Север Восток Высота\n1 2 3 4", "does not say which columns"),
        ("Rechts hoch hoehe\n1 2 3 4", "does not say which columns"),
        ("# lat lon alt\n1 2 3 4 5 6", "does not say which columns"),
        ("# Column names: id rechts hoch hoehe\n1 2 3 4", "does not say which columns"),
        ("# Each row holds the id, northing and easting\n1 2 3", "does not say which columns"),
        ("E N H 450 550\n1 2 3 4 5", "does not say which columns"),
        ("Rechts Hoch Hoehe\nOn the second day\n1 2 3", "line 1: its header"),
        ("#DIV/0!,#DIV/0!,3\n4,5,6", 'line 1: "#DIV/0!" is not a number'),
        ("1;2;3\n#NV;2;3", 'line 2: "#NV" is not a number'),
        ("x,y,z\n(1),(2),(3)\n4,5,6", 'line 2: ".1." is not a number'),
        ("x,y,z\n1,2,3\n,\n4,5,6", "line 3: there are 0 values"),
        ("# x y z\n1 2 3\n# y x z\n4 5 6", "line 3: this may be a comment or a point"),
        ("1 2 3\n4\u00a05 6 7", "is not a number"),
        ("x y intensity\n1 2 3", "does not say which columns"),
        ('"aaa" "bbb" "ccc"\n"1" 2 3 4', "does not say which columns"),
        ("0,1,2\n10.5,20.5,30.5", "0, 1, 2 may be a point or the columns' numbers"),
        (",0,1,2\n0,10,20,30", "the columns' numbers"),
        ("0 1 2\n10.5 20.5 30.5", "the columns' numbers"),
        ("(1.5) (2.5) 3\n4 5 6", 'line 1: ".1.5." is not a number'),
        ("x,y,z\na,b,c\n1,2,3", 'line 2: "a" is not a number'),
        ("x,y,z\nremark\n1,2,3", "line 2: there are 1 values"),
        ("x,y,z\n#1,2,3\n4,5,6", 'line 2: "#1" is not a number'),
        ("c,x,y,z\n#ff0000,1,2\n#00ff00,4,5,6", "line 2: there are 3 values"),
        ("x,y,z\n1,2,3\ny,x,z\n4,5,6", 'line 3: "y" is not a number'),
        ("//x,y,z\n1,2,3\n//y,x,z\n4,5,6", 'line 3: "//y" is not a number'),
        ("x,y,z,intensity\n1,2,3,oops\n4,5,6,7", 'line 2: "oops" is not a number'),
        ("id,x,y,z\nP1,1,2,3\nTotal,1,2,3", 'line 3: "Total" marks a row of sums'),
        ("id,x,y,z\nP1,1,2,3\n# P2,4,5,6", "line 3: this may be a comment or a point"),
        ("X Y Z R G B\n1 2 3 4", "4 values, but the header has 6"),
        ("x y z\n1 2 3 4", "4 values, but the header has 3"),
        ('x,y,z,note\n1,2,3,"a\n4,5,6,b"', "line 2: a quote is not closed"),
        ("2\n1 2 3\n1\n4 5 6\n7 8 9", "count line says 2 points, but there are 1"),
    ],
)
def test_what_is_damaged_or_ambiguous_is_refused(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
