"""`python -m evals.soak`."""

import argparse
import collections
import itertools
import random
import sys
from concurrent.futures import ThreadPoolExecutor

from evals import soak
from evals.arguments import positive
from evals.report import publish
from evals.rig import rigged
from evals.soak import trials

_SHARES = {trials.plain: 4, trials.large_tree: 1, trials.repair: 2, trials.candidates: 1.5, trials.apply: 1.5}


def _trial(seed: str) -> tuple[str, trials.Aftermath]:
    chance = random.Random(seed)
    [kind] = chance.choices(list(_SHARES), list(_SHARES.values()))
    with rigged() as rig:
        aftermath = kind(rig, chance)
    for problem in aftermath.problems:
        print(f"seed {seed}, {kind.__name__}, {aftermath.phase}: {problem}", file=sys.stderr)
    return kind.__name__, aftermath


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m evals.soak", description=soak.__doc__)
    parser.add_argument("--kills", type=positive, default=1000)
    parser.add_argument("--jobs", type=positive, default=8)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    seeds = (f"{options.seed}-{number}" for number in itertools.count())
    kills: collections.Counter[str] = collections.Counter()
    failures: collections.Counter[str] = collections.Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        while missing := options.kills - kills.total():
            for kind, aftermath in pool.map(_trial, list(itertools.islice(seeds, missing))):
                place = f"{kind}: {aftermath.phase or 'not killed'}"
                if aftermath.phase:
                    kills[place] += 1
                if aftermath.problems:
                    failures[place] += 1
    places = sorted(kills | failures)
    rows = [{"killed in": place, "kills": kills[place], "failed": failures[place]} for place in places]
    publish("soak", [*rows, {"killed in": "all", "kills": kills.total(), "failed": failures.total()}], **vars(options))
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
