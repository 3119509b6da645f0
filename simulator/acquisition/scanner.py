"""The virtual scanner: it plays a protocol on a subject, and gives MRD raw data or images."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

import ismrmrd
import jinja2
import numpy as np

from stillheart.gadgets.mrd.header import Header
from stillheart.gadgets.mrd.readouts import CALIBRATION, NAVIGATOR, NOISE, flags
from stillheart.gadgets.mrd.records import Data, Image, Readout, Scan, field_of_view, pose_fields
from stillheart.gadgets.mrd.timing import INTERVAL_KEY, ticks
from stillheart.models import SlicePlane
from stillheart.models.core.arrays import Complexes
from stillheart.models.core.fourier import frequencies, resized, to_image, to_kspace
from stillheart.simulator.acquisition import ecg, navigator
from stillheart.simulator.acquisition.interference import unit_noise
from stillheart.simulator.acquisition.protocol import Protocol, Shot
from stillheart.simulator.acquisition.sampling import OVERSAMPLING, Sampling
from stillheart.simulator.acquisition.tagging import LINES_A_BEAT
from stillheart.simulator.phantom import tissues
from stillheart.simulator.phantom.patient import Patient
from stillheart.simulator.phantom.thorax import FIELD_OF_VIEW_MM, FINENESS, Section, section
from stillheart.simulator.seeds import Stream, generator

START_OF_EXAM_S = 9 * 3600.0  # on the scanner's clock
LINE_MS = 2.5  # unless the frames follow each other too closely for it
MIN_SHOT_S = 0.02
DWELL_US = 2.5
PROTON_HZ_PER_T = 42.58e6
N_NOISE_READOUTS = 16
SEPARATE_SCAN_SIGNAL = 0.3
# The SD of a Gaussian, for the motion during a long readout and the roughness of real borders. The phantom's are
# sharp, and would ring so much that a perfect T1 map of a still wall were 45 ms off, on average.
SINGLE_SHOT_BLUR_MM = 0.8

Timed = tuple[float, Readout]  # with its time in seconds from the start of the scan


def image_of(shot: Shot, seen: Section) -> Complexes:
    """The band-limited, noise-free magnetisation of a frame, as (row, column)."""
    samples = (tissues.DENSITY * shot.signal).astype(np.float32)[seen.tissue] * seen.density
    fine = (samples if shot.tags is None else samples * shot.tags(seen)).mean(axis=0, dtype=np.float32)
    kspace = resized(to_kspace(fine), (fine.shape[0] // FINENESS, fine.shape[1] // FINENESS))
    if shot.tags is None:
        per_mm = (frequencies(n) / side_mm for n, side_mm in zip(kspace.shape, FIELD_OF_VIEW_MM))
        kspace *= np.outer(*(np.exp(-2 * (np.pi * SINGLE_SHOT_BLUR_MM * each) ** 2) for each in per_mm))
    return to_image(kspace) / FINENESS


class Scanner:
    """One seeded scan. Each pass over its data gives the same bits.

    `steered` holds the poses that replace the planned ones, by `Shot.place`. Scans that share a
    `frame_of_reference` are of one exam, as all those of one seed are unless it is changed. A `repeat` has other noise.
    """

    def __init__(self, protocol: Protocol, patient: Patient, sampling: Sampling, seed: int, repeat: int = 0) -> None:
        self.protocol, self.patient, self.sampling, self._seed = protocol, patient, sampling, seed
        self.physiology, self._repeat = patient.physiology, repeat
        self.steered: dict[tuple[int, int], SlicePlane] = {}
        self.frame_of_reference = f"2.25.2{seed}"
        self._samplings = [sampling, sampling.arterial()] if protocol.shots[0].arterial else [sampling]
        self._planned_coils: dict[int, Complexes] = {}
        self._n_lines = max(len(sampling.lines(n)) for n in range(sampling.acceleration))
        gaps_s = [b.time_s - a.time_s for a, b in itertools.pairwise(protocol.shots) if b.time_s > a.time_s]
        at_once = LINES_A_BEAT if protocol.beat_s else self._n_lines
        free_s = min(gaps_s, default=1)
        if protocol.n_navigators:
            free_s -= navigator.LEAD_S + (protocol.n_navigators - 1) * navigator.SPACING_S
            if free_s < MIN_SHOT_S:
                raise ValueError(f"There is no time for {protocol.n_navigators} navigators between the shots")
        self._line_s = min(LINE_MS / 1000, 0.9 * free_s / at_once)
        self._start_s = START_OF_EXAM_S + protocol.start_s

    def scan(
        self, *, images: bool = False, before: Callable[[Shot], None] = lambda _: None, **stated: float | str
    ) -> Scan:
        """The raw data or, with `images`, magnitude images as an ideal reconstruction would give them.

        `before` is called ahead of each frame, once its navigators have been taken from the scan. What is
        `stated` goes into the header as user parameters.
        """
        template = resources.files("stillheart.simulator.acquisition") / "header.xml"
        document = jinja2.Template(template.read_text(encoding="utf-8")).render(
            protocol=self.protocol,
            samplings=self._samplings,
            plane=self.protocol.planes[0],
            last_counters=self.protocol.shots[-1].counters,
            oversampling=OVERSAMPLING,
            navigator=navigator,
            stated=self.protocol.stated | stated,
            line_ms=round(1000 * self._line_s, 3),
            beat_ms=round(1000 * self.physiology.subject.beat_s),
            seed=self._seed,
            frame_of_reference=self.frame_of_reference,
            field_t=self.patient.tissues.field_t,
            frequency_hz=round(PROTON_HZ_PER_T * self.patient.tissues.field_t),
        )

        return Scan(Header(document.encode()), self._images(before) if images else self._raw(before))

    def plane_of(self, shot: Shot) -> SlicePlane:
        """Where a frame is acquired."""
        return self.steered.get(shot.place, self.protocol.planes[shot.counters["slice"]])

    def look(self, shot: Shot) -> Section:
        """What lies in a frame's slice when it is taken."""
        plane, pose = self.plane_of(shot), self.physiology.pose(shot.time_s)
        return section(plane, self._sampling_of(shot).shape, pose, self.physiology.subject.lesions)

    def _sampling_of(self, shot: Shot) -> Sampling:
        return self._samplings[1 if shot.arterial else 0]

    def _coils(self, shot: Shot) -> Complexes:
        plane, number = self.plane_of(shot), shot.counters["slice"]
        planned = plane is self.protocol.planes[number]
        if planned and number in self._planned_coils:
            return self._planned_coils[number]
        coils = self.sampling.sensitivities(plane.points_mm(self._sampling_of(shot).shape))
        if planned:
            self._planned_coils[number] = coils
        return coils

    def _lines(self, shot: Shot) -> list[tuple[int, int]]:
        return self._sampling_of(shot).lines(shot.place[1])

    def _received(self, shot: Shot, coils: Complexes) -> Complexes:
        """A frame as (coil, row, column), before the thermal noise."""
        images = coils * image_of(shot, self.look(shot))
        if shot.phase is not None:
            images *= shot.phase(images.shape[1:])
        if shot.interference is None:
            return images
        return shot.interference.spoil(images, [line for line, flag in self._lines(shot) if flag != CALIBRATION])

    def _images(self, before: Callable[[Shot], None]) -> Iterator[Data]:
        random = generator(self._seed, Stream.NOISE, self._repeat)
        stated = {INTERVAL_KEY: str(1000 * self.protocol.beat_s)} if self.protocol.beat_s else {}
        for index, shot in enumerate(self.protocol.shots, start=1):
            yield from (readout for _, readout in self._navigators(index - 1))
            before(shot)
            clean = self._received(shot, np.linalg.norm(self._coils(shot), axis=0, keepdims=True))[0]
            pixels = np.abs(clean + self.sampling.noise * self.sampling.acceleration * unit_noise(random, *clean.shape))
            plane, time_s = self.plane_of(shot), self._line_time_s(shot, 0, 0)
            yield Image.of(
                pixels,
                ismrmrd.ImageHeader(**self._common_fields(shot, time_s, 0), **shot.counters),
                dict(stated) if shot.ti_ms is None else {"InversionTime": str(shot.ti_ms)},
                field_of_view=field_of_view(plane),
                image_type=ismrmrd.IMTYPE_MAGNITUDE,
                image_index=index,
            )

    def _raw(self, before: Callable[[Shot], None]) -> Iterator[Data]:
        random = generator(self._seed, Stream.NOISE, self._repeat)
        beats = ecg.waveforms(self.physiology, self._start_s)
        next_s, waveform = next(beats)
        readouts = itertools.chain(self._preparation(random), self._imaging(before, random))
        for count, (time_s, readout) in enumerate(readouts, start=1):
            while next_s <= time_s:
                yield waveform
                next_s, waveform = next(beats)
            readout.head.scan_counter = count
            yield readout

    def _preparation(self, random: np.random.Generator) -> Iterator[Timed]:
        """The noise scan and, if it is separate, the calibration scan. Both come before the first beat."""
        sampling = self.sampling
        for _ in range(N_NOISE_READOUTS):
            data = sampling.noise_mixing() @ unit_noise(random, sampling.n_coils, OVERSAMPLING * sampling.shape[1])
            yield 0.0, Readout(self._head(data, NOISE, acquisition_time_stamp=ticks(1000 * self._start_s)), data)
        if sampling.calibration == "separate" and sampling.acceleration > 1:
            signal = np.full(len(tissues.DENSITY), SEPARATE_SCAN_SIGNAL)
            for number, arterial in {shot.counters["slice"]: shot.arterial for shot in self.protocol.shots}.items():
                shot = Shot(float(self.physiology.beats_s[0]), 0.0, {"slice": number}, signal, arterial=arterial)
                lines = [(line, CALIBRATION) for line in self._sampling_of(shot).calibration_lines]
                for (line, flag), data in zip(lines, self._acquire(shot, lines, random)):
                    yield 0.0, self._readout(shot, line, flag, data, 0.0, 0.0)

    def _imaging(self, before: Callable[[Shot], None], random: np.random.Generator) -> Iterator[Timed]:
        """A segmented slice interleaves the lines of its frames; otherwise frames follow one another."""
        shots = self.protocol.shots
        at_once = len(shots) // len(self.protocol.planes) if self.protocol.beat_s else 1
        for first in range(0, len(shots), at_once):
            yield from self._navigators(first)
            together = []
            for shot in shots[first : first + at_once]:
                before(shot)
                together.append(self._frame(shot, random))
            yield from heapq.merge(*together, key=lambda timed: timed[0])

    def navigator_times_s(self, shot: Shot) -> list[float]:
        """When each of the navigators ahead of a frame is read."""
        last_s = self._line_time_s(shot, 0, self._centre(shot)) - navigator.LEAD_S
        return [last_s - n * navigator.SPACING_S for n in reversed(range(self.protocol.n_navigators))]

    def _navigators(self, frame: int) -> Iterator[Timed]:
        """Their noise is a stream of its own, so that the frames are those of the same scan without them."""
        if frame in self.sampling.missing_navigators:
            return
        shot, random = self.protocol.shots[frame], generator(self._seed, Stream.NAVIGATOR, frame)
        for time_s in self.navigator_times_s(shot):
            data = navigator.echo(shot, frame, self.physiology.pose(time_s), self.sampling, random)
            head = self._head(
                data,
                NAVIGATOR,
                idx=ismrmrd.EncodingCounters(**shot.counters),
                center_sample=data.shape[1] // 2,
                encoding_space_ref=len(self._samplings),
                **self._common_fields(shot, time_s, time_s - shot.time_s) | pose_fields(navigator.BEAM),
            )
            yield time_s, Readout(head, data)

    def _centre(self, shot: Shot) -> int:
        """Which of a frame's lines, in their order, is the imaging line nearest to the centre of k-space."""
        lines, middle = self._lines(shot), self._sampling_of(shot).shape[0] // 2
        imaging = [n for n, (_, flag) in enumerate(lines) if flag != CALIBRATION]
        return min(imaging, key=lambda n: abs(lines[n][0] - middle))

    def _frame(self, shot: Shot, random: np.random.Generator) -> list[Timed]:
        lines, centre = self._lines(shot), self._centre(shot)
        out: list[Timed] = []
        for n, ((line, flag), data) in enumerate(zip(lines, self._acquire(shot, lines, random))):
            if n == 0:
                flag |= flags(ismrmrd.ACQ_FIRST_IN_SLICE)
            if n == len(lines) - 1:
                flag |= flags(ismrmrd.ACQ_LAST_IN_SLICE)
                if "repetition" in shot.counters and shot.counters["slice"] == len(self.protocol.planes) - 1:
                    flag |= flags(ismrmrd.ACQ_LAST_IN_REPETITION)
                if shot is self.protocol.shots[-1]:
                    flag |= flags(ismrmrd.ACQ_LAST_IN_MEASUREMENT)
            time_s, within_s = self._line_time_s(shot, n, centre), self._after_centre_s(n, centre)
            out.append((time_s, self._readout(shot, line, flag, data, time_s, within_s)))
        return out

    def _line_time_s(self, shot: Shot, n: int, centre: int) -> float:
        """When a frame's nth line is read. The frame's own time is that of its `centre` line."""
        if self.protocol.beat_s is None:
            return shot.time_s + self._after_centre_s(n, centre)
        beat = shot.counters["slice"] * math.ceil(self._n_lines / LINES_A_BEAT) + n // LINES_A_BEAT
        return shot.time_s + beat * self.protocol.beat_s + self._after_centre_s(n, centre)

    def _after_centre_s(self, n: int, centre: int) -> float:
        """How much later in its own beat a frame's nth line is read than its `centre` line."""
        if self.protocol.beat_s is None:
            return (n - centre) * self._line_s
        return (n % LINES_A_BEAT - centre % LINES_A_BEAT) * self._line_s

    def _acquire(self, shot: Shot, lines: list[tuple[int, int]], random: np.random.Generator) -> Complexes:
        """The samples (line, coil, sample), with noise."""
        sampling = self._sampling_of(shot)
        coil_images = self._received(shot, self._coils(shot))
        hybrid = to_kspace(coil_images, (-2,))[:, [line for line, _ in lines]]
        kspace = to_kspace(resized(hybrid, (len(lines), OVERSAMPLING * sampling.shape[1])), (-1,))
        kept = kspace.transpose(1, 0, 2)[..., sampling.first_sample :]
        return np.ascontiguousarray(kept + sampling.noise_mixing() @ unit_noise(random, *kept.shape))

    def _readout(self, shot: Shot, line: int, flag: int, data: Complexes, time_s: float, within_s: float) -> Readout:
        index = ismrmrd.EncodingCounters(kspace_encode_step_1=line, **shot.counters)
        sampling = self._sampling_of(shot)
        centre = OVERSAMPLING * sampling.shape[1] // 2 - sampling.first_sample
        return Readout(
            self._head(
                data,
                flag,
                idx=index,
                center_sample=centre,
                encoding_space_ref=shot.arterial,
                **self._common_fields(shot, time_s, within_s),
            ),
            data,
        )

    def _head(self, data: Complexes, flag: int, **fields: Any) -> Any:
        n_coils, n_samples = data.shape
        return ismrmrd.AcquisitionHeader(
            version=1,
            flags=flag,
            number_of_samples=n_samples,
            available_channels=n_coils,
            active_channels=n_coils,
            channel_mask=(2**n_coils - 1,),
            sample_time_us=DWELL_US,
            **fields,
        )

    def _common_fields(self, shot: Shot, time_s: float, within_s: float) -> dict[str, Any]:
        return {
            **pose_fields(self.plane_of(shot)),
            "acquisition_time_stamp": ticks(1000 * (self._start_s + time_s)),
            "physiology_time_stamp": (ticks(max(shot.trigger_ms + 1000 * within_s, 0)), 0, 0),
            "user_int": shot.user_int,
        }
