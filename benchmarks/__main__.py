"""Times jaxerm against its peers, and writes the table in docs/benchmarks.md.

Each side runs its public call on NumPy arrays, at its loosest tolerance (in half decades) that brings the objective
within 1e-6 of the optimum at every lambda, as a share of the null model's excess. The ratio is the fastest peer's warm
time over jaxerm's. Only a full measurement of the standard data is written to the table. Optima, tolerances and peers'
times are kept in .benchmark_cache: delete it after upgrading a peer.
"""

import argparse
import sys

from benchmarks import table
from benchmarks.cases import CASES
from benchmarks.data import Data
from benchmarks.isolate import Crashed, GaveUp
from benchmarks.race import OLD_PEERS, Race, is_old


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="case", help=f"any of: {', '.join(CASES)} (default: all)")
    add("--dtype", choices=["float64", "float32"], default="float64")
    add("--seed", type=int, default=0, help="simulate other data")
    add("--scale", type=float, default=1.0, help="multiply the rows of simulated data")
    add("--quick", action="store_true", help="time only jaxerm, warm, against the peers' saved times")
    add("--peers", action="store_true", help=f"run only {' and '.join(OLD_PEERS)}, and save their times")
    add("--cap", type=float, default=30.0, help="seconds allowed for one call, times the scale (default: 30)")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no case is called {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    return args


def main():
    args = parse()
    data, rows, failed = Data(args.seed, args.scale), [], []
    for name in args.cases or CASES:
        case = CASES[name]
        if args.peers and not any(map(is_old, [*case.rivals, case.judge])):
            continue
        print(f"{name}: {case.title}", flush=True)
        try:
            task = case.task(data).cast(args.dtype)
        except FileNotFoundError as error:
            print(f"  skipped: needs {error.filename}")
            continue
        race = Race(name, case, task, args.cap * max(args.scale, 1))
        try:
            ours, peer, theirs = race.run(ours=not args.peers, quick=args.quick)
        except (GaveUp, Crashed) as error:
            print(f"  no reference optimum: {error}")
            failed.append(name)
            continue
        if args.peers:
            continue
        rows.append(table.row(case, task, ours, peer, theirs))
        if "warm" not in ours:
            failed.append(name)
        if data == Data() and not args.quick:
            table.write(rows[-1], [case.title for case in CASES.values()])
    if rows:
        print(f"\n{table.render(rows)}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
