"""Runs one case. What is slow to find out and does not depend on jaxerm is kept on disk."""

import hashlib
import json
import math
from importlib.util import find_spec
from pathlib import Path

from benchmarks import measure
from benchmarks.isolate import Crashed, GaveUp, isolated
from benchmarks.table import duration

CACHE = Path(__file__).resolve().parents[1] / ".benchmark_cache"
CLOSE = 1.5  # peers within this factor of the fastest are timed again in every run
OLD_PEERS = ("adelie", "glmnet")  # they have no builds for jaxerm's Python, so an older one times them just before


def is_old(contestant):
    return contestant.package in OLD_PEERS


class Race:
    """`results` maps a contestant's name to its measurements, or to {"gave_up": why}."""

    def __init__(self, name, case, task, cap):
        self.case, self.task, self.cap = case, task, cap
        # Rounded, so that the name changes with the task but not with the BLAS that simulated it.
        facts = f"{task.X.shape} {task.y.std():.5g} {task.lams.sum():.5g} {task.l1_ratio}"
        self.file = CACHE / f"{name}-{task.X.dtype}-{hashlib.sha256(facts.encode()).hexdigest()[:8]}.json"
        saved = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.optimum, self.results = saved.get("optimum"), saved.get("results", {})

    def run(self, ours=True, quick=False):
        """Our measurements, and the fastest rival's name and measurements. `quick` trusts the peers' saved times."""
        if self.optimum is None and self.case.contestant.solve:
            self.optimum = isolated(measure.optimum, self.case.judge, self.task, 10 * self.cap)
            self._save()
        rivals = [rival for rival in self.case.rivals if ours or is_old(rival)]
        saved = [rival for rival in rivals if rival.name in self.results and not rival.ours]
        for rival in rivals:
            if rival not in saved:
                self._measure(rival, quick=True, best=min(self._of(other, "solve") for other in rivals))
        best = min(map(self._of, rivals), default=0)
        for rival in saved:
            if not quick and self._of(rival) < CLOSE * best:
                self._record(rival, known := self.results[rival.name], measure.time_again, known["tol"])
        if ours:
            self._measure(self.case.contestant, quick)
        for contestant in rivals + [self.case.contestant] * ours:
            self._print(contestant)
        fastest = min(self.case.rivals, key=self._of)
        return self.results.get(self.case.contestant.name, {}), fastest.name, self.results.get(fastest.name, {})

    def _of(self, contestant, time="warm"):
        return self.results.get(contestant.name, {}).get(time, math.inf)

    def _measure(self, contestant, quick, best=math.inf):
        start = self.results.get(contestant.name, {}).get("tol") or contestant.loose
        self._record(contestant, {}, measure.measure, self.optimum, start, math.inf if contestant.ours else best, quick)

    def _record(self, contestant, known, measurement, *args):
        if find_spec(contestant.package) is None:
            if not known:
                print(f"  {contestant.package} is not installed")
            return
        try:
            self.results[contestant.name] = known | isolated(measurement, contestant, self.task, self.cap, *args)
        except GaveUp as reason:
            self.results[contestant.name] = {"gave_up": str(reason)}
        except Crashed:
            self.results.pop(contestant.name, None)  # so that it is tried again next time
        self._save()

    def _save(self):
        CACHE.mkdir(exist_ok=True)
        self.file.write_text(json.dumps({"optimum": self.optimum, "results": self.results}))

    def _print(self, contestant):
        result = self.results.get(contestant.name, {})
        outcome = duration(result["warm"]) if "warm" in result else result.get("gave_up", "did not run")
        print(f"  {contestant.name:36}{outcome:>10}" + (f"   tol {result['tol']:.0e}" if result.get("tol") else ""))
