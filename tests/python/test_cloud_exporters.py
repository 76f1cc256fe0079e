"""Text in the forms that particular programs write it."""

import io

import numpy as np
import pytest

import voxact

POINTS = [[1.5, 2.25, 3], [np.nan] * 3, [289814.15, 1e-7, 1e5]]


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, POINTS, **options)
    return text.getvalue()


def read(folder, text, name="a.txt"):
    (folder / name).write_text(text, encoding="utf-8", newline="")
    return voxact.read_cloud(folder / name)


READ = {
    "pandas": ",x,y,z\n0,1.5,2.25,3.0\n1,,,\n2,289814.15,1e-07,100000.0\n",
    "pandas, no index": "x,y,z\n1.5,2.25,3.0\nNA,NA,NA\n289814.15,1e-07,100000.0\n",
    "pandas, tabs": "\tx\ty\tz\n0\t1.5\t2.25\t3.0\n1\t\t\t\n2\t289814.15\t1e-07\t100000.0\n",
    "pandas, quoted": '"x","y","z"\n"1.5","2.25","3.0"\n"NA","",""\n"289814.15","1e-07","1e5"\n',
    "pandas, words": "x,y,z,ok,note\n1.5,2.25,3.0,True,\n,,,True,a\n289814.15,1e-07,1e5,False,b\n",
    "NumPy": savetxt(),
    "NumPy, a header and a footer": savetxt(header="Scan of my room\nx, y, z", footer="end of 3"),
    "NumPy, commas": savetxt(header="x y z", delimiter=","),
    "R, write.csv2": '"";"x";"y";"z"\n"1";1,5;2,25;3\n"2";NA;NA;NA\n"3";289814,15;1e-07;1e+05\n',
    "R, write.table": '"x" "y" "z"\n"1" 1.5 2.25 3\n"2" NA NA NA\n"3" 289814.15 1e-07 1e+05\n',
    "R, tabs and words": (
        '"x"\t"y"\t"z"\t"k"\n"1"\t1,5\t2,25\t3\t"a b"\n"2"\tNA\tNA\tNA\t"c"\n'
        '"3"\t289814,15\t1e-07\t1e+05\t"d"\n'
    ),
    "German Excel": "\ufeffX;Y;Z\r\n1,5;2,25;3\r\nNA;;\r\n289.814,15;1,00E-07;100.000\r\n;;\r\n",
    "French Excel": "X;Y;Z\r\n1,5;2,25;3\r\nNA;;\r\n289\u202f814,15;1,00E-07;100\u00a0000\r\n",
    "CloudCompare": "//X Y Z Scalar_field\n3\n1.5 2.25 3 1\nnan nan nan 1\n289814.15 1e-7 1e5 1\n",
    "ArcGIS": (
        "\ufeffOID_,Shape,POINT_X,POINT_Y,POINT_Z,POINT_M\r\n1,Point ZM,1.5,2.25,3,\r\n"
        "2,Point ZM,,,,\r\n3,Point ZM,289814.15,0.0000001,100000,\r\n"
    ),
    "XCoord": "ID,XCoord,YCoord,ZCoord\n1,1.5,2.25,3\n2,,,\n3,289814.15,1e-7,1e5\n",
    "a surveyor's list": "Nr X Y H\n1 1.5 2.25 3\n2 NaN NaN NaN\n3 289814.15 1e-7 1e5\n",
}


@pytest.mark.parametrize("name", READ)
def test_each_row_is_its_point(name, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, READ[name]).values[:, :3], POINTS)


@pytest.mark.parametrize(
    ("name", "text", "fields"),
    [
        ("a.xyzn", "1.5 2.25 3.0 7 8 9\n", ("nx", "ny", "nz")),
        ("a.xyzrgb", "1.5 2.25 3.0 7 8 9\n", ("red", "green", "blue")),
        ("a.pts", "1\r\n1.5 2.25 3.0 7 8 9\r\n", ("red", "green", "blue")),
        ("a.pts", "1\r\n1.5 2.25 3.0 0.0 7 8 9\r\n", ("red", "green", "blue")),
    ],
)
def test_open3d_names_its_columns_by_the_extension(name, text, fields, tmp_path):
    assert read(tmp_path, text, name).select("z", *fields).tolist() == [[3, 7, 8, 9]]


REFUSED = {
    "R, row names and no header": ('"1" 1.5 2.25 3\n"2" 4 5 6\n', "a row's name; add a header"),
    "R, a matrix": ("V1 V2 V3\n1 1.5 2.25 3\n", "does not say which columns are x, y and z"),
    "pandas, an index among blanks": (" x y z\n0 1.5 2.25 3\n", "4 values, but the header has 3"),
    "pandas, a missing point": ("x,y,z\n1.5,2.25,3.0\n,,\n4,5,6\n", "line 3: this empty row"),
    "pandas, a quoted one": ('"x","y","z"\n"1","2","3"\n"","",""\n"4","5","6"\n', "line 3: this"),
    "German Excel, a gap": ("X;Y;Z\r\n1,5;2,25;3\r\n;;\r\n4;5;6\r\n", "line 3: this empty row"),
    "German Excel, sums": ("Name;X;Y;Z\nA;1,5;2;3\nSumme;1,5;2;3\n", "marks a row of sums"),
    "an Esri grid": (
        "ncols 3\nnrows 1\nxllcorner 100.0\nyllcorner 200.0\ncellsize 1\n1.5 2.5 3.5\n",
        "Esri grid.*gdal_translate",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_give_wrong_points_is_refused(name, tmp_path):
    text, message = REFUSED[name]
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)
