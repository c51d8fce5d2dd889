"""One take of two markers, as people and their programs save it."""

import warnings

import c3d
import numpy as np

TIP = [[0.2, 0, 0], [0.19, -0.01, 0.002], [np.nan] * 3, [0.17, -0.05, 0.004]]
TIMES = [0, 0.02, 0.04, 0.06]


def table(header, delimiter=",", milli=False, lead=()):
    rows = [
        [*lead, *(f"{1000 * each if milli else each:g}" for each in (time, *tip, 0.1, 0, 0))]
        for time, tip in zip(TIMES, TIP, strict=True)
    ]
    cells = [row[: header.splitlines()[-1].count(delimiter) + 1] for row in reversed(rows)]
    body = "\n\n".join(map(delimiter.join, cells)).replace("nan", "")
    return f"{header}\n{body.replace('.', ',') if delimiter == ';' else body}"


def lines(pattern, factor=1, gap=""):
    cells = [[gap if np.isnan(each) else f"{factor * each:.9g}" for each in tip] for tip in TIP]
    return "".join(
        pattern.format(i=at + 1, t=TIMES[at], x=x, y=y, z=z) + "\n"
        for at, (x, y, z) in enumerate(cells)
    )


def write_c3d(file):
    writer = c3d.Writer(point_rate=50, point_units="mm  ")
    for tip in TIP:
        points = np.zeros((2, 5), np.float32)
        points[0, :4] = (*np.nan_to_num(1000 * np.array(tip)), -1 if np.isnan(tip[0]) else 0)
        points[1, 0] = 100
        writer.add_frames([(points, np.zeros((0, 0)))])
    writer.set_point_labels(["Tip", "mid"])
    with file.open("wb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        writer.write(stream)
    return file


FORMS = {
    "long": table("marker,time,x,y,z", lead=["Tip"]),
    "long in mm": table("Marker;Time [ms];X (mm);Y (mm);Z (mm)", ";", True, ["Tip"]),
    "suffixes": table("marker,time_ms,x_mm,y_mm,z_mm", ",", True, ["Tip"]),
    "wide": table("time,Tip_x,Tip_y,Tip_z,mid_x,mid_y,mid_z"),
    "wide with a title": table("Take 4\n\nt (ms)\tTip.X (mm)\tTip.Y (mm)\tTip.Z (mm)", "\t", True),
    "a row of units": table("Time,Tip:X,Tip:Y,Tip:Z\nms,mm,mm,mm", ",", True),
    "capitals": table("TIME (MS),Tip_X (MM),Tip_Y (MM),Tip_Z (MM)", ",", True),
    "a unit in the title": table("Length Units,Millimeters\nt_ms,Tip_x,Tip_y,Tip_z", ",", True),
    "a unit in a sentence": table("Positions in mm\nt / ms;Tip_x;Tip_y;Tip_z", ";", True),
    "a time in the title": table("Date,2024-03-01\nTime,10:32:11\n\ntime,Tip_x,Tip_y,Tip_z"),
    "a header as a comment": table("# time,Tip_x,Tip_y,Tip_z") + "\n# the end",
    "a footer": table("time,Tip_x,Tip_y,Tip_z") + "\nMean,0.1,0,0\nExported on Monday",
    "spaces": "# time Tip_x Tip_y Tip_z\n" + lines("{t}  {x} {y} {z}", gap="nan"),
    "micrometres": "time,Tip_x (µm),Tip_y (µm),Tip_z (µm)\n" + lines("{t},{x},{y},{z}", 1e6),
    "inches": "time,Tip_x_in,Tip_y_in,Tip_z_in\n" + lines("{t},{x},{y},{z}", 1 / 0.0254),
    "Tracker": "Tip\nt\tx\ty\tz\n" + lines("{t}\t{x}\t{y}\t{z}"),
    "Tracker with two tracks": "#multi:\n\tmid\t\t\tTip\t\t\t\nt\tx\ty\tz\tx\ty\tz\t\n"
    + lines("{t}\t0.1\t0\t0\t{x}\t{y}\t{z}"),
    "Motive": "Format Version,1.23,Rotation Type,Quaternion,Length Units,Millimeters\n\n"
    + f",Type{',Rigid Body' * 7}{',Rigid Body Marker' * 3}{',Marker' * 3}\n"
    + f",Name{',mid' * 7}{',Tip' * 6}\n,ID{',1' * 13}\n,{',Rotation' * 4}{',Position' * 9}\n"
    + "Frame,Time (Seconds),X,Y,Z,W,X,Y,Z,X,Y,Z,X,Y,Z\n"
    + lines("{i},{t},0,0,0,1,100,0,0,7,7,7,{x},{y},{z}", 1e3),
    "Vicon": "Devices\n100\n,,Plate\nFrame,Sub Frame,Fx\n,,N\n1,0,3\n1,1,3\n\n"
    + "Trajectories\n50\n,,mid,,,Tip,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n,,mm,mm,mm,mm,mm,mm\n"
    + lines("{i},0,100,0,0,{x},{y},{z}", 1e3),
    "TRC": "PathFileType\t4\t(X/Y/Z)\ta.trc\nDataRate\tNumFrames\tUnits\tOrigDataRate\n"
    + "50\t4\tcm\t50\nFrame#\tTime\tmid\t\t\tTip\t\t\n\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n"
    + lines("{i}\t{t}\t10\t0\t0\t{x}\t{y}\t{z}", 100, gap="0"),
    "names spelled out": "time,Tip_x_microns,Tip_y_microns,Tip_z_microns\n"
    + lines("{t},{x},{y},{z}", 1e6),
    "feet in the title": "Positions in feet\ntime,Tip_x,Tip_y,Tip_z\n"
    + lines("{t},{x},{y},{z}", 1 / 0.3048),
}
FORMS["TRC with a title and a nameless marker"] = "Take 4\n" + FORMS["TRC"].replace("mid", "")
FORMS["Vicon with events and a comment"] = (
    "Events\n50\nSubject,Context,Name,Time (s)\nArm,General,Drop,0.02\n\n"
    + FORMS["Vicon"].replace("\n2,0,100", "\n# checked\n2,0,100")
)
FORMS["Vicon with decimal commas"] = FORMS["Vicon"].replace(",", ";").replace(";200;", ";200,000;")
