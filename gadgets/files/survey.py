"""A look through a whole export: which scans it holds, and which chain each is for."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from stillheart.gadgets import chain as chains
from stillheart.gadgets.chain import Chain, Traits
from stillheart.gadgets.files import outlines
from stillheart.gadgets.files.classification import FIRST_PASS_FRAMES
from stillheart.gadgets.files.dicom.folder import read_files
from stillheart.gadgets.files.dicom.survey import survey_dicom
from stillheart.gadgets.files.found import Candidate, Origin, PassedOver
from stillheart.gadgets.files.sidecar import is_nifti, sidecar_path
from stillheart.gadgets.files.stream import is_stream
from stillheart.gadgets.mrd.errors import ScanError, describe, reading
from stillheart.gadgets.verdict import Outcome, counted

MRD_AND_NUMPY_SUFFIXES = (".h5", ".hdf5", ".mrd", ".npz")


class Survey(NamedTuple):
    """The scans of an export, each with the name of its chain, and all that is none."""

    scans: list[tuple[str, Candidate]]
    passed_over: list[PassedOver]


def survey(
    sources: Sequence[Path],
    *,
    timing: str | None = None,
    n_given_times: Mapping[str, int] | None = None,
    skip: Callable[[Path], bool] = lambda _: False,
    chosen: Callable[[Origin], list[str] | None] = lambda _: None,
) -> Survey:
    """What lies in and under `sources`. Each DICOM file is read once, and its pixels only when its scan is.

    Parameters
    ----------
    sources
        Folders and files.
    timing
        The DICOM clock that times the frames, as for `read_scan`.
    n_given_times
        By chain, how many preparation times the user gives. It then takes scans of so many frames that state none.
    skip
        Whether a file or subfolder is to be left alone, as our own results are.
    chosen
        The chains that the user has chosen for a scan, which may be none; or None if the scan is to be recognised.
    """
    files = list(dict.fromkeys(file for source in sources for file in _files(source, skip)))
    own = [file for file in files if _is_scan_file(file, named=file in sources)]
    export, others = read_files(sorted(set(files) - set(own)))
    found = [*survey_dicom(export, sources, timing), *_survey_files(own, timing), *_other_files(others, own)]
    scans, passed_over = [], [each for each in found if isinstance(each, PassedOver)]
    offered = {name: chain for name in chains.names() if _is_for_exams(chain := chains.find(name))}
    for each in found:
        if isinstance(each, Candidate):
            given = chosen(each.origin)
            names = _claims(each.traits, offered, n_given_times or {}) if given is None else given
            scans += [(name, each) for name in names]
            if not names:
                reason = _why_unclaimed(each.traits) if given is None else "the user has left it out"
                passed_over.append(PassedOver(each.origin, reason, each.study, each.description))
    return Survey(scans, passed_over)


def _files(source: Path, skip: Callable[[Path], bool]) -> Iterator[Path]:
    """Hidden files are a file manager's, or a result that is being written."""
    if not source.exists():
        raise ScanError(f"{source} is not a file or folder")
    if source.is_file():
        yield source
        return
    seen = set()
    for name, subfolders, names in os.walk(source, onerror=_raise, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen:  # by way of a link
            subfolders.clear()
            continue
        seen.add(folder.resolve())
        subfolders[:] = [each for each in sorted(subfolders) if not (each.startswith(".") or skip(folder / each))]
        yield from (folder / each for each in sorted(names) if not (each.startswith(".") or skip(folder / each)))


def _raise(error: OSError) -> None:
    raise error


def _is_scan_file(path: Path, *, named: bool) -> bool:
    """By its name or, if the user `named` the file itself, also by its content."""
    by_content = named and (h5py.is_hdf5(path) or is_stream(path) or zipfile.is_zipfile(path))
    return by_content or is_nifti(path) or path.suffix.lower() in MRD_AND_NUMPY_SUFFIXES


def _survey_files(paths: list[Path], timing: str | None) -> Iterator[Candidate | PassedOver]:
    """Files are called by their number and kind, since a name may be the patient's."""
    numbers = {path: number for number, path in enumerate(paths, start=1)}
    groups = [[path] for path in paths if not is_nifti(path)] + outlines.nifti_groups(list(filter(is_nifti, paths)))
    for group in sorted(groups, key=lambda group: numbers[group[0]]):
        path = group[0]
        kind = "NIfTI" if is_nifti(path) else "NumPy" if path.suffix.lower() == ".npz" else "MRD"
        origin = Origin(f"file {', '.join(str(numbers[each]) for each in group)} ({kind})", tuple(group))
        try:
            with reading(path):
                if path.stem.endswith("_truth"):
                    yield PassedOver(origin, "the truth of a simulated scan")
                elif is_nifti(path):
                    yield outlines.of_nifti(origin, timing)
                elif zipfile.is_zipfile(path):
                    yield outlines.of_archive(origin)
                else:
                    yield from outlines.of_mrd(origin, timing)
        except ScanError as error:
            yield PassedOver(origin, origin.redact(describe(error)), severity=Outcome.FAILED)


def _other_files(others: Mapping[Path, ScanError | None], scan_files: list[Path]) -> Iterator[PassedOver]:
    sidecars = set(map(sidecar_path, scan_files))
    unknown = tuple(path for path, error in others.items() if error is None and path not in sidecars)
    if unknown:
        yield PassedOver(Origin(counted(len(unknown), "other file"), unknown), "no MR image, MRD, NIfTI or .npz file")
    for path, error in others.items():
        if error:
            origin = Origin("a DICOM file", (path,))
            yield PassedOver(origin, origin.redact(describe(error)), severity=Outcome.INCOMPLETE)


def _is_for_exams(chain: Chain[Any]) -> bool:
    """Not a chain that would take any series. Nor one for cines: nothing in a file tells tagged ones from the rest."""
    return chain.recognises is not Chain.recognises and chain.frames.counter != "phase"


def _claims(traits: Traits, offered: Mapping[str, Chain[Any]], n_given_times: Mapping[str, int]) -> list[str]:
    """The chains that a scan is for. Another package's may want the same scan as one of ours."""
    if traits.other_kind:
        return []
    given = [name for name, count in n_given_times.items() if count == traits.n_frames and name in offered]
    if given and not (traits.varied or traits.cine):
        return given
    return [
        name
        for name, chain in offered.items()
        if traits.n_frames >= chain.frames.fewest
        and (traits.n_frames >= FIRST_PASS_FRAMES or not chain.frames.first_pass)
        and chain.recognises(traits)
    ]


def _why_unclaimed(traits: Traits) -> str:
    if traits.other_kind or traits.warning:
        return traits.other_kind or traits.warning
    if traits.n_frames == 1:
        return "one frame a slice, as a localiser has"
    if traits.cine:
        return "the phases of a heartbeat, as a cine or a flow scan has"
    frames = f"{traits.n_frames} frames a slice"
    if traits.varied:
        return f"{frames} with {' and '.join(sorted(f'{kind.name}s' for kind in traits.varied))}, which no chain fits"
    return f"{frames} that state no preparation times of their own, and are no first pass or late enhancement"
