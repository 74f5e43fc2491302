"""How does `check` do on kernels that were written without sight of it?

    python -m benchmarks.first_sight [--set NAME] [--quick] [NAME ...]

Only the first run on a set measures that. Once the probes have been changed with its misses in view, write another.
"""

import argparse
import collections

import lossprobe as lp

from . import unseen, unseen_cross_entropy, unseen_cross_entropy_2, unseen_variants

SETS = {
    "plain": unseen,
    "variants": unseen_variants,
    "cross-entropy": unseen_cross_entropy,
    "cross-entropy-2": unseen_cross_entropy_2,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="only the kernels whose name holds one of these")
    parser.add_argument("--set", choices=SETS, default="plain", help="variants has routers and transducer options")
    parser.add_argument("--quick", action="store_true", help="with quick checks")
    arguments = parser.parse_args()
    counts: collections.Counter[str] = collections.Counter()
    for entry in SETS[arguments.set].ENTRIES:
        if not any(name in entry.name for name in arguments.names):
            continue
        report = lp.check(entry.op, entry.kernel, "cpu", entry.dtype, supports=entry.supports, quick=arguments.quick)
        faults = [finding for finding in report.findings if finding.verdict != "convention" and not finding.hazard]
        if not entry.causes:
            result = "honest, passed" if report.ok else "honest, FALSE ALARM"
        elif not report.headline.startswith("FAILED"):
            result = "planted, MISSED"
        else:
            result = "planted, named" if any(each.cause in entry.causes for each in faults) else "planted, caught only"
        counts[result] += 1
        print(f"{entry.name}: {result}", *(f"{each.cause}: {each.summary}" for each in faults), sep="\n  ", flush=True)
    print("; ".join(f"{result}: {count}" for result, count in sorted(counts.items())))


if __name__ == "__main__":
    main()
