"""LAS and LAZ files as laspy writes them, with every bit of every field in use."""

import numpy as np
import pytest

laspy = pytest.importorskip("laspy")
lazrs = pytest.importorskip("lazrs")

WKT = 'PROJCS["made up"]'


def survey(point_format, points=300, extra=()):
    """`extra` has the name and the type of each extra field."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.array([0.01, 0.01, 0.001]), np.array([5e5, 4e6, 0])
    header.add_extra_dims([laspy.ExtraBytesParams(*field) for field in extra])
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(WKT))
    header.vlrs.append(laspy.VLR("someone", 7, "notes", b"before"))
    random, dtype = np.random.default_rng(point_format), header.point_format.dtype()
    array = np.frombuffer(bytearray(random.bytes(points * dtype.itemsize)), dtype)
    las = laspy.LasData(header, laspy.PackedPointRecord(array, header.point_format))
    las.X, las.Y, las.Z = random.integers(2000, size=(3, points))
    las.withheld = np.arange(points) == 5
    for name in dtype.names:
        if dtype[name].base.kind == "f":
            array[name] = random.random(array[name].shape)
    if point_format >= 6:
        # laz-rs compresses waveforms wrongly where the channel changes.
        las.scanner_channel = np.full(points, 2) if point_format >= 9 else las.scanner_channel
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("someone", 8, "more", b"after")])
    return las


def records_of(las):
    """Those that do not describe extra fields or how the points are packed."""
    found = [*las.header.vlrs, *(las.evlrs or [])]
    return [
        (x.user_id, x.record_id, x.description, x.record_data_bytes())
        for x in found
        if x.user_id not in ("copc", "laszip encoded")
        and (x.user_id, x.record_id) != ("LASF_Spec", 4)
    ]
