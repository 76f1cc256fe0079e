"""Small files in each binary format."""

import io
import struct

import numpy as np

XYZ = np.array([[289814.15, 4320978.61, 170.58], [-1.5, 0, 2.25], [np.nan] * 3])


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def ply(encoding):
    """Faces come first, and the vertices have a list among their values."""
    header = (
        f"ply\r\nformat {encoding} 1.0\r\ncomment a b\r\nelement face 1\r\n"
        "property list uchar int vertex_indices\r\nelement vertex 3\r\n"
        "property uchar diffuse_red\r\nproperty double z\r\nproperty list int16 float extra\r\n"
        "property double X\r\nproperty float64 y\r\nend_header\r\n"
    ).encode()
    if encoding == "ascii":
        return header + b"2 0 1\n" + "\n".join(f"200 {z} 1 9 {x} {y} " for x, y, z in XYZ).encode()
    order = ">" if "big" in encoding else "<"
    vertices = (struct.pack(f"{order}Bdhfdd", 200, z, 1, 9, x, y) for x, y, z in XYZ)
    return header + struct.pack(f"{order}Bii", 2, 0, 1) + b"".join(vertices)


def pcd(encoding):
    header = (
        "# .PCD v0.7\nVERSION .7\nFIELDS x y z _ rgb h\nSIZE 8 8 8 1 4 2\nTYPE F F F U F I\n"
        f"COUNT 1 1 1 3 1 2\nWIDTH 1\nHEIGHT 3\nPOINTS 3\nDATA {encoding}\n"
    ).encode()
    others = [b"\0\0\0", b"\3\2\1\0", struct.pack("<hh", -7, 8)]
    if encoding == "ascii":
        header = header.replace(b"U F I", b"U U I")
        return header + "".join(f"{x} {y} {z} 0 0 0 66051 -7 8\n" for x, y, z in XYZ).encode()
    if encoding == "binary":
        return header + b"".join(point.tobytes() + b"".join(others) for point in XYZ)
    # Literal runs; and for the last field one value and a copy that overlaps itself.
    plain = XYZ.T.tobytes() + 3 * others[0] + 3 * others[1] + others[2]
    runs = [plain[at : at + 32] for at in range(0, len(plain), 32)]
    packed = b"".join(bytes([len(run) - 1]) + run for run in runs) + bytes([6 << 5, 3])
    return header + struct.pack("<II", len(packed), len(plain) + 8) + packed


def las(minor=2, layout=3, size=34, *, extra=b"", records=(), extended=(), points=1):
    """Each point is withheld, and `extra` ends it."""
    header = bytearray(b"LASF".ljust({3: 235, 4: 375, 5: 393}.get(minor, 227), b"\0"))
    start = len(header) + sum(map(len, records))
    legacy = 0 if minor >= 4 else points
    struct.pack_into("<BB", header, 24, 1, minor)
    struct.pack_into("<HIIBHI", header, 94, len(header), start, len(records), layout, size, legacy)
    struct.pack_into("<6d", header, 131, 0.25, 0.25, 0.5, 289000, 4320000, 0)
    if minor >= 4:
        struct.pack_into("<QIQ", header, 235, start + points * size, len(extended), points)
    flags = struct.pack("<BBB5x", 0x12, 4, 66) if layout >= 6 else struct.pack("<BB4x", 0x12, 0x82)
    point = struct.pack("<iiiH", 1, 3, -5, 40000) + flags + struct.pack("<d3H", 9.5, 1, 2, 3)
    point = point.ljust(size - len(extra), b"\0") + extra
    return b"".join([header, *records, point * points, *extended])


def las_record(number, body, extended=False):
    layout = "<2x16sHQ32x" if extended else "<2x16sHH32x"
    return struct.pack(layout, b"LASF_Spec", number, len(body)) + body


def extra_field(name, kind, options=0, no_data=0, scales=(0, 0, 0), offsets=(0, 0, 0)):
    return struct.pack("<2xBB32s4xq64x6d32x", kind, options, name, no_data, *scales, *offsets)


def las_with_extra_fields(extended=False):
    fields = [
        extra_field(b"Echo Width", 3, 8 | 16, scales=(0.5, 0, 0), offsets=(100, 0, 0)),
        extra_field(b"reserved", 0, 3),
        extra_field(b"Tilt", 12, 8, scales=(2, 4, 0)),
        extra_field(b"Reflectance", 4, 1, no_data=-9),
        extra_field(b"Range", 10, scales=(7, 0, 0)),
    ]
    record = las_record(4, b"".join(fields), extended)
    extra = struct.pack("<H3xbbhd2x", 5, -1, 2, -9, 0.75)
    where = {"extended" if extended else "records": [las_record(3, b"text", extended), record]}
    return las(4, 7, 36 + len(extra), extra=extra, **where)


def ptx(*points, pose="0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1"):
    lines = [len(points), 1, "10 20 30", "0 1 0", "-1 0 0", "0 0 1", pose, *points]
    return "".join(f"{line}\n" for line in lines).encode()
