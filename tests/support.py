"""Helpers shared by the tests. The client here is made of the `ismrmrd` package alone."""

import contextlib
import json
import os
import socket
from collections import defaultdict

import disc
import ismrmrd
import numpy as np
import pytest
from hosts import TIMEOUT_S
from scipy import ndimage

from stillheart.cli.main import main


def require(present, reason):
    if not present:
        (pytest.fail if os.environ.get("STILLHEART_REQUIRE_ALL") else pytest.skip)(reason)


def sample(image, displacement_mm, pixel_mm, order=1):
    at = np.indices(image.shape) + displacement_mm / np.array(pixel_mm)[:, None, None]
    return ndimage.map_coordinates(image, at, order=order, mode="nearest")


def residual_mm(series, displacement_mm):
    """For each frame, how far the myocardium of a `DiscSeries` lies from its median position."""
    tissue = np.array(
        [
            [sample(part, field, series.pixel_mm) for part in maps]
            for maps, field in zip(series.material_mm, displacement_mm)
        ]
    )
    centre = np.median(tissue, axis=0)
    return np.linalg.norm(tissue - centre, axis=1)[:, disc.myocardium(centre)].mean(axis=1)


def mrd_header(ti_ms=(), **counts):
    xsd = ismrmrd.xsd
    space = xsd.encodingSpaceType(matrixSize=xsd.matrixSizeType(), fieldOfView_mm=xsd.fieldOfViewMm(x=0, y=0, z=0))
    limits = xsd.encodingLimitsType(**{name: xsd.limitType(maximum=n - 1) for name, n in counts.items()})
    encoding = xsd.encodingType(
        encodedSpace=space, reconSpace=space, encodingLimits=limits, trajectory=xsd.trajectoryType.CARTESIAN
    )
    return xsd.ismrmrdHeader(
        experimentalConditions=xsd.experimentalConditionsType(H1resonanceFrequency_Hz=63_870_000),
        encoding=[encoding],
        sequenceParameters=xsd.sequenceParametersType(TI=list(ti_ms)),
    )


def mrd_images(frames, pixel_mm, counter, ti_ms=None, **fields):
    images, rests = [], np.cumsum(np.diff(np.zeros(len(frames)) if ti_ms is None else ti_ms, prepend=0) < 0)
    for n, frame in enumerate(frames):
        field_of_view = (frame.shape[1] * pixel_mm[1], frame.shape[0] * pixel_mm[0], 8)
        own = {"field_of_view": field_of_view, "acquisition_time_stamp": 400 * (n + 9 * int(rests[n])), counter: n}
        images.append(ismrmrd.Image.from_array(frame, transpose=False, **(own | fields)))
        if ti_ms is not None:
            images[-1].meta["InversionTime"] = str(ti_ms[n])
    return images


class Client:
    def __init__(self, port, chain, header):
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        self._out, self._in = self.socket.makefile("wb"), self.socket.makefile("rb")
        self._serializer = ismrmrd.ProtocolSerializer(self._out)
        self.replies = ismrmrd.ProtocolDeserializer(self._in).deserialize()
        self.send(ismrmrd.ConfigText(chain) if "<" in chain else ismrmrd.ConfigFile(chain), header)

    def send(self, *items):
        for item in items:
            self._serializer.serialize(item)
        self._out.flush()

    def finish(self):
        """Close the scan. The remaining replies by series name, with the texts under "text"."""
        self._serializer.close()
        series = defaultdict(list)
        with self.socket, self._in, self._out:
            for reply in self.replies:
                series["text" if isinstance(reply, str) else reply.meta["SeriesDescriptionAdditional"]].append(reply)
        return series


def exchange(port, chain, header, items):
    """Send a whole scan before reading anything."""
    client = Client(port, chain, header)
    client.send(*items)
    return client.finish()


def exchange_bytes(sock, data):
    with sock, sock.makefile("rb") as replies:
        sock.settimeout(TIMEOUT_S)
        sock.sendall(data)
        with contextlib.suppress(OSError):  # a server that refuses the scan may already have hung up
            sock.shutdown(socket.SHUT_WR)
        return replies.read()


def by_name(images):
    series = defaultdict(list)
    for image in images:
        series[image.meta["SeriesDescriptionAdditional"]].append(image)
    return dict(series)


def pixels(images):
    return np.array([image.data[0, 0] for image in images])


def configuration(**properties):
    nodes = "".join(f'<property name="{name}" value="{value}"/>' for name, value in properties.items())
    return f"<configuration>{nodes}</configuration>"


def stillheart(*arguments):
    return main([str(argument) for argument in arguments])


def stored(folder, index):
    with ismrmrd.Dataset(folder / "images.h5", mode="r") as file:
        return [file.read_image(f"image_{index}", n) for n in range(file.number_of_images(f"image_{index}"))]


def summary(folder):
    return json.loads((folder / "summary.json").read_text())
