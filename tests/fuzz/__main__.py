"""Fuzz one parser with atheris: `python -m tests.fuzz csv --seconds 60`.

The run goes on past a finding. The shortest input of each kind is kept in .fuzz/TARGET/findings/, with its traceback.
"""

import argparse
import hashlib
import os
import random
import signal
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

import atheris

from tests.fuzz import TARGETS

CPU_SECONDS_PER_INPUT = 3
MEMORY_MEGABYTES = 1024
MAX_INPUT_BYTES = 8192


class TooSlow(BaseException):
    """It is no `Exception`, which a parser might take for a library's complaint."""


class Run:
    def __init__(self, target, folder, seconds):
        self.target = target
        self.seeds = list(target.seeds())
        self.folder = folder
        self.started = time.process_time()
        self.seconds = seconds
        self.inputs = 0
        self.accepted = 0
        self.shortest = {}

    def try_input(self, data):
        self.inputs += 1
        try:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_INPUT)
            self.accepted += self.target.check(data)
            signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.keep(data, error)
        if (used := time.process_time() - self.started) > self.seconds:
            counts = f"{self.accepted:,} accepted, {len(self.shortest)} kinds of finding in {self.folder}"
            print(f"{self.inputs:,} inputs in {used:.0f} CPU seconds: {counts}", flush=True)
            os._exit(bool(self.shortest))  # libFuzzer would take SystemExit for a crash.

    def keep(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if {"gate_pipeline", "tests"} & set(Path(frame.filename).parts)]
        kind = f"{type(error).__name__}-{Path(own[-1].filename).stem}-{own[-1].lineno}"
        if len(data) < self.shortest.get(kind, sys.maxsize):
            self.shortest[kind] = len(data)
            (self.folder / kind).write_bytes(data)
            (self.folder / f"{kind}.txt").write_text("".join(traceback.format_exception(error)), errors="replace")

    def mutate(self, data, max_size, seed):
        chance = random.Random(seed)
        if chance.random() < 0.25:  # The corpus fills with inputs that fail early, from which few edits lead on.
            data = chance.choice(self.seeds)
        mutated = self.target.mutate(data, chance, lambda part: atheris.Mutate(part, len(part) + 64))
        return mutated[:max_size]


def interrupt(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=60, help="of CPU time")
    arguments = parser.parse_args()
    os.environ["GATE_THREADS"] = "1"
    folder = Path(".fuzz", arguments.target)
    corpus, findings = folder / "corpus", folder / "findings"
    for each in (corpus, findings):
        each.mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["gate_pipeline"], enable_loader_override=False):
        target = import_module(f"tests.fuzz.{TARGETS[arguments.target]}")
        for seed in target.seeds():
            target.check(seed)  # This also imports what the parser imports late.
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    signal.signal(signal.SIGPROF, interrupt)
    run = Run(target, findings, arguments.seconds)
    # libFuzzer's own timeout is for native code, which heeds no Python signal. It and the memory cap end the run.
    flags = [f"-max_len={MAX_INPUT_BYTES}", f"-rss_limit_mb={MEMORY_MEGABYTES}", "-timeout=60", "-mutate_depth=2"]
    command = [sys.argv[0], str(corpus), f"-artifact_prefix={findings}/", "-verbosity=0", *flags]
    atheris.Setup(command, run.try_input, custom_mutator=run.mutate)
    atheris.Fuzz()


main()
