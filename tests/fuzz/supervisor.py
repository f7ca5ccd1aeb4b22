"""Running batches in worker processes, and replacing those that die or hang."""

import collections
import faulthandler
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time

from tests.fuzz.outcomes import CRASH, INAPPLICABLE


def _serve(connection, other_end, run):
    other_end.close()  # or the worker would outlive a supervisor that is killed
    faulthandler.enable(sys.__stderr__)
    while True:
        for case in connection.recv():
            start = time.monotonic()
            connection.send(record := run(case) | {"seconds": round(time.monotonic() - start, 3)})
            if record.get("fatal"):
                os._exit(1)


class _Worker:
    """A fork, which starts at once. So the supervising process must never start CUDA."""

    def __init__(self, run):
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, self.connection, run), daemon=True)
        self.process.start()
        theirs.close()
        self.cases, self.since = collections.deque(), time.monotonic()

    def give(self, cases):
        self.cases, self.since = collections.deque(cases), time.monotonic()
        self.connection.send(cases)

    def take(self, patience):
        """The record of its current case, or None while that is running."""
        if self.connection.poll():
            try:
                record = self.connection.recv()
            except (EOFError, OSError):
                self.process.join(5)
                code = self.process.exitcode or 0
                record = _lost(
                    f"the worker died of {signal.Signals(-code).name if code < 0 else f'exit status {code}'}"
                )
        elif time.monotonic() - self.since > patience:
            record = _lost(f"the worker hung for {patience:g} s")
        else:
            return None
        self.since = time.monotonic()
        return record | {"case": self.cases.popleft()}


def _lost(detail):
    return {"outcome": CRASH, "findings": [(CRASH, "the process", detail)], "fatal": True}


def supervise(batches, run, workers=1, cases=float("inf"), seconds=float("inf"), patience=30):
    """Yield a record for each case. No batch starts once `cases` have counted, and all work stops after `seconds`.

    After a crash, the batch goes on without that route's cases, which would each cost another worker.
    """
    batches, deadline, counted = iter(batches), time.monotonic() + seconds, 0
    pool, leftovers = [_Worker(run) for _ in range(workers)], []
    everyone = list(pool)
    try:
        while time.monotonic() < deadline:
            for worker in pool:
                while not worker.cases and (leftovers or counted < cases):
                    if (batch := leftovers.pop() if leftovers else next(batches, None)) is None:
                        break
                    worker.give(batch)
            if not (busy := [worker for worker in pool if worker.cases]):
                return
            multiprocessing.connection.wait([worker.connection for worker in busy], 0.1)
            for worker in busy:
                if (record := worker.take(patience)) is None:
                    continue
                if record.get("fatal"):
                    worker.process.kill()
                    leftovers.append([case for case in worker.cases if case["route"] != record["case"]["route"]])
                    pool[pool.index(worker)] = replacement = _Worker(run)
                    everyone.append(replacement)
                counted += record["outcome"] != INAPPLICABLE
                yield record
        for worker in pool:
            if worker.cases and (age := time.monotonic() - worker.since) > 5:
                print(f"unfinished after {age:.0f} s when time ran out: check({worker.cases[0]!r})", flush=True)
    finally:
        for worker in everyone:
            worker.process.kill()
        for worker in everyone:
            worker.process.join(1)
