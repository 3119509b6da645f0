"""The arguments of `stillheart`."""

import argparse
from pathlib import Path

LOOPBACK = "127.0.0.1"
CLIENT_PORT, GADGET_PORT = 9002, 9003


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command. Each argument is named as the parameter of that command's `main`."""
    parser = argparse.ArgumentParser(prog="stillheart", description="Inline cardiac MRI motion correction.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    demo = command("demo", "stream a simulated exam through the server and write its reports")
    _add_output(demo, "DIR", default=Path("demo-output"))

    exam = command("exam", "process every scan of a scanner's export, and write one report")
    exam.add_argument("sources", metavar="INPUT", type=Path, nargs="+", help="folders, or MRD, NIfTI and .npz files")
    _add_processing(exam, "change a setting of every chain that has KEY, or with CHAIN.KEY of one")
    _add_sheet(exam)
    _add_output(exam, "DIR")

    run = command("run", "process a scan offline")
    batch = command("batch", "process a cohort, and resume where it stopped")
    chain = "a chain's name, such as molli or perfusion, or its XML file"
    run.add_argument("chain", metavar="CHAIN", help=chain)
    batch.add_argument("chain", metavar="CHAIN", help=f"{chain}; or exam, if each INPUT is one")
    for each in (run, batch):
        _add_input(each, several=each is batch)
        _add_output(each, "DIR")
    _add_sheet(batch)
    for each in (exam, run, batch):
        each.add_argument("--normals", metavar="FILE", type=Path, help="give z-scores, by the ranges of this file")
    where = batch.add_mutually_exclusive_group()
    where.add_argument(
        "-j", "--jobs", dest="n_jobs", metavar="N", type=int, help="local processes (default: one a core)"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to use in their place")

    normals = command("normals", "make a site's normal ranges from the results of its healthy subjects")
    normals.add_argument("sources", metavar="RESULT", type=Path, nargs="+", help="folders of run, exam or batch")
    _add_output(normals, "FILE.csv")

    serve = command("serve", "run the MRD server")
    serve.add_argument("--host", default=LOOPBACK, help="the address to listen on (default: %(default)s)")
    serve.add_argument(
        "--port", type=_port, help=f"for MRD clients (default: {CLIENT_PORT}, or off with --gadget-port)"
    )
    serve.add_argument("--gadget-port", type=_port, help=f"for Gadgetron's <connect> (by convention {GADGET_PORT})")
    serve.add_argument("--state", metavar="DIR", type=Path, help="the folder that keeps tracking models between scans")
    _add_changes(serve, "a default for every chain that has KEY, or with CHAIN.KEY for one")
    _add_server(command("health", "exit with zero if a server answers"))

    replay = command("replay", "send a file to any MRD server")
    _add_input(replay)
    replay.add_argument("--chain", required=True, help="the name of a chain on the server, or an XML file to send")
    _add_server(replay)
    replay.add_argument(
        "--gadget-port", type=_port, default=GADGET_PORT, help="the port that a _connect chain dials, if --set is given"
    )
    replay.add_argument("--realtime", action="store_true", help="keep the pace of the time stamps")
    _add_output(replay, "DIR")

    _add_simulate(command("simulate", "write a simulated scan as an MRD file, with its truth beside it"))

    check = command("check", "test a server that runs our chains against simulated scans")
    _add_server(check)
    check.add_argument("--images", action="store_true", help="send images in place of raw data")
    check.add_argument("--chain-suffix", default="", help="such as _connect, to ask Gadgetron for molli_connect.xml")
    check.add_argument(
        "--latency-ms", type=float, default=250.0, help="the slowest reply allowed (default: %(default)g)"
    )
    check.add_argument("--junit", metavar="FILE", type=Path, help="also write the findings as JUnit XML")

    _add_train(command("train", "train the network of backbone=cnn, or the one that segments the heart"))

    install = command("install-chains", "write the chains for Gadgetron and compile the kernels")
    install.add_argument("folder", metavar="DIR", type=Path, help="Gadgetron's share/gadgetron/config")
    install.add_argument("--host", default=LOOPBACK, help="where Gadgetron finds the server (default: %(default)s)")
    install.add_argument("--gadget-port", type=_port, default=GADGET_PORT, help="its port (default: %(default)s)")
    install.add_argument("--force", action="store_true", help="replace chains that differ")
    return parser


def _add_simulate(parser: argparse.ArgumentParser) -> None:
    """Options that are not given stay unset, so that the simulator's own defaults are the only ones."""
    sequences = parser.add_subparsers(dest="sequence", required=True)
    for name in ("molli", "t2", "sasha", "perfusion", "average", "tagging", "breathing"):
        sequence = sequences.add_parser(name, argument_default=argparse.SUPPRESS)
        _add_output(sequence, "FILE.h5")
        sequence.set_defaults(seed=0, images=False, force=False)
        add = sequence.add_argument
        add("--seed", type=int)
        add("--images", action="store_true", help="write images in place of raw data")
        add("--repeat", metavar="N", type=int, help="other noise, for a further scan of the same patient")
        if name == "molli":
            add("--scheme", help="5(3)3, 3(3)3(3)5, 4(1)3(1)2 or stone")
            add("--post-contrast", action="store_true")
        elif name == "t2":
            add("--saturated", action="store_true", help="add a saturated frame, for a fit of three parameters")
        elif name == "sasha":
            add("--post-contrast", action="store_true")
        elif name == "perfusion":
            add("--slices", dest="n_slices", metavar="N", type=int)
            add("--beats", dest="n_beats", metavar="N", type=int)
            add(
                "--flow",
                dest="flow_ml_min_g",
                metavar="ML_MIN_G",
                type=float,
                help="of normal muscle (default: by seed)",
            )
            add("--dual", action="store_true", help="add low-resolution frames for the arterial input")
            add("--no-bolus", dest="bolus", action="store_false")
            add("--balanced", action="store_true", help="a balanced readout in place of a spoiled one")
            add("--no-proton-density", dest="proton_density", action="store_false")
        elif name == "average":
            add("--shots", dest="n_shots", metavar="N", type=int)
            add("--counter", help="that of the shots: repetition or average")
            add("--references", metavar="COUNTER", help="add reference beats, marked in set or contrast")
            add("--ti-offset-ms", type=float, help="from the null of normal muscle")
            add("--systolic", dest="systolic_shots", metavar="SHOT", type=int, nargs="+", help="trigger these falsely")
        elif name == "breathing":
            add("--beats", dest="n_beats", metavar="N", type=int)
        else:
            add("--pattern", help="comb, spamm, grid or diagonal")
        add("--field", dest="field_t", metavar="TESLA", type=float, help="1.5 or 3")
        add("--heart-rate", dest="heart_rate_bpm", metavar="BPM", type=float)
        add("--descent-mm", type=float, help="the base's travel in systole")
        add("--individual", action="store_true", help="a heart with its own ways, as in every scan with navigators")
        if name in ("molli", "t2", "sasha", "perfusion"):
            add("--level", metavar="SHARE", type=float, help="of a single slice, from the apex (0) to the base (1)")
            add("--ideal", action="store_true", help="perfect pulses, harmless readouts and Fermi tissue")
        if name != "tagging":
            add("--breath-mm", type=float, help="the diaphragm's travel; 0 is a breath-hold")
            add("--navigators", metavar="N", type=int, help="readouts of the diaphragm before each shot")
            _add_disturbances(sequence)
        add("--matrix", dest="shape", metavar=("ROWS", "COLUMNS"), type=int, nargs=2)
        add("--coils", dest="n_coils", metavar="N", type=int)
        add("--acceleration", metavar="R", type=int)
        add("--calibration", help="embedded, separate or interleaved")
        add("--partial-fourier", metavar="SHARE", type=float)
        add("--asymmetric-echo", metavar="SHARE", type=float)
        add("--noise", metavar="SD", type=float)


def _add_disturbances(parser: argparse.ArgumentParser) -> None:
    summary = "times are in seconds from the start, and frames count from 0 across all slices"
    add = parser.add_argument_group("disturbances", summary, argument_default=argparse.SUPPRESS).add_argument
    add("--ectopic", dest="ectopic_s", metavar="TIME", type=float, nargs="+", help="cut these beats short")
    add("--fibrillation", action="store_true")
    add("--cough", dest="cough_s", metavar="TIME", type=float, nargs="+")
    add("--slip", dest="slip_s", metavar="TIME", type=float, nargs="+", help="move the heart alone")
    add("--blood-t1", dest="contrast_blood_t1_ms", metavar="MS", type=float, help="after contrast")
    add("--hold-lost", dest="hold_lost_s", metavar="TIME", type=float, help="hold the breath, then breathe deeply")
    add("--step", dest="step_s", metavar="TIME", type=float, help="move the diaphragm to another level")
    add("--step-mm", type=float, help="how far")
    add("--spike", dest="spike_frames", metavar="FRAME", type=int, nargs="+", help="stripe these frames")
    add("--noise-frame", dest="noise_frames", metavar="FRAME", type=int, nargs="+", help="replace them by noise")
    add("--earlier-dose", action="store_true", help="leave contrast from an earlier first pass")
    for fault, effect in (
        ("noisy", "are drowned in noise"),
        ("lost", "hold no signal"),
        ("stray", "show the diaphragm far too low"),
        ("missing", "are not sent"),
    ):
        add(f"--{fault}-navigators", metavar="FRAME", type=int, nargs="+", help=f"those of these frames {effect}")


def _add_train(parser: argparse.ArgumentParser) -> None:
    """Options that only the registration has stay unset unless given, so that the other network can refuse them."""
    add = parser.add_argument
    add("--network", choices=("registration", "heart"), default="registration", help="(default: %(default)s)")
    _add_output(parser, "FILE")
    add("--resume", action="store_true", help="go on from the last save, with the same options")
    add(
        "--series",
        dest="n_series",
        metavar="N",
        type=int,
        help="how many to learn from (default: as many as the shipped network did)",
    )
    add("--seed", type=int, default=0)
    add = parser.add_argument_group("for the registration only", argument_default=argparse.SUPPRESS).add_argument
    add("sources", metavar="INPUT", type=Path, nargs="*", default=[], help="your own series (default: simulated ones)")
    add("--similarity", choices=("nmi", "ncc"), help="(default: nmi)")
    add("--contrast", choices=("any", "native", "post"), help="of the simulated series (default: any)")
    add("--supervision", metavar="WEIGHT", type=float, help="of the simulated motion (default: 3)")
    add("--no-hints", dest="hints", action="store_false", help="show the network only images, as in the paper")
    add("--device", help="cpu (the default), cuda or cuda:N")


def _add_server(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default=LOOPBACK, help="the server's address (default: %(default)s)")
    parser.add_argument("--port", type=_port, default=CLIENT_PORT, help="its port (default: %(default)s)")


def _add_input(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    """The input of a scan, and what is to be made of it."""
    add = parser.add_argument
    kinds = "a DICOM folder, or an MRD, NIfTI or .npz file"
    add("sources" if several else "source", metavar="INPUT", type=Path, nargs="+" if several else None, help=kinds)
    add("--series", help="DICOM series numbers such as 12 or 12,15, or an MRD image series such as image_1")
    add("--group", dest="group_name", metavar="NAME", help="the group of an MRD file that holds several scans")
    _add_processing(parser, "change a setting")


def _add_processing(parser: argparse.ArgumentParser, about_changes: str) -> None:
    add = parser.add_argument
    add("--timing", choices=("acquisition", "trigger"), help="the DICOM clock that times the frames")
    add("--export", dest="formats", choices=("dicom", "nifti"), action="append", default=[], help="also write this")
    _add_changes(parser, about_changes)


def _add_sheet(parser: argparse.ArgumentParser) -> None:
    summary = "a CSV file of settings by exam and scan, with the columns exam, scan, chain and any settings"
    parser.add_argument("--sheet", metavar="FILE", type=Path, help=summary)


def _add_changes(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument(
        "--set", dest="changes", metavar="KEY=VALUE", type=_change, action="append", default=[], help=summary
    )


def _add_output(parser: argparse.ArgumentParser, metavar: str, default: Path | None = None) -> None:
    parser.add_argument("-o", "--output", metavar=metavar, type=Path, default=default, required=default is None)
    parser.add_argument("--force", action="store_true", help="replace an earlier result")


def _change(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key.strip(), value.strip()


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port number")
    return int(text)
