"""Does working out a signature hide a fault, or accuse an honest kernel? The zoo behind each of its disguises.

    python -m benchmarks.signatures [NAME ...]

To be quick, a kernel runs in this process unless its fault shows only on hazards.
"""

import sys

import pandas as pd

import lossprobe as lp
from lossprobe.core.progress import progress

from .zoo import HONEST, PLANTED
from .zoo.disguises import CURED, DISGUISES


def main(names: list[str]) -> None:
    entries = [entry for entry in (*PLANTED, *HONEST) if any(name in entry.name for name in names or [""])]
    runs = [(entry, each) for entry in entries for each in DISGUISES[entry.op] if (entry.name, each) not in CURED]
    rows = []
    for entry, disguise in progress(runs, "kernels"):
        report = lp.check(
            entry.op, disguise(entry.kernel), dtype=entry.dtype, strict=entry.hazard, isolate=entry.hazard
        )
        named = entry.cause in [finding.cause for finding in report.findings]
        rows.append((entry.name, disguise.__name__, bool(entry.cause), report.ok, report.checked, named))
    table = pd.DataFrame(rows, columns=["kernel", "disguise", "planted", "ok", "checked", "named"])
    planted, honest = table[table.planted], table[~table.planted]
    print(pd.concat([planted[~planted.named], honest[~honest.ok]]).to_string(index=False))
    print(f"planted: {(planted.checked & ~planted.ok).sum()} of {len(planted)} failed, {planted.named.sum()} named")
    print(f"honest: {honest.ok.sum()} of {len(honest)} ok")


if __name__ == "__main__":
    main(sys.argv[1:])
