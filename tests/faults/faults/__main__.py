"""Runs the chosen scenarios. The status is 1 if a check of any fails."""

import signal
import sys
import time
from contextlib import ExitStack

from faults import harms, options, scenarios
from faults.network import Network, Unavailable
from faults.trial import Trial
from harness.process import Failure


def passes(name: str, chosen: options.Options, network: Network | None) -> bool:
    print(f"\n== {name}", flush=True)
    began = time.monotonic()
    with ExitStack() as cleanup:
        trial = Trial(name, chosen, network, cleanup)
        try:
            scenarios.ALL[name](trial)
        except Failure as failure:
            trial.check(str(failure), holds=False)
        if trial.missed:
            print(f"{trial.cluster.log_tail()}\nThe whole logs are in {trial.directory}")
    verdict = "FAILED" if trial.missed else "passed"
    print(f"{name} {verdict} in {time.monotonic() - began:.0f} s", flush=True)
    return not trial.missed


def main() -> int:
    chosen = options.parse(list(scenarios.ALL), [*harms.ON_PROCESSES, *harms.ON_THE_NETWORK])
    # Unwinding is what stops the nodes and deletes their data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup:
        network = None
        try:
            network = None if chosen.no_namespaces else Network(cleanup)
        except Unavailable as refusal:
            print(f"warning: network namespaces are unavailable: {refusal}", flush=True)
        failed = [name for name in chosen.scenarios if not passes(name, chosen, network)]
    if network is None and "random" in chosen.scenarios:
        print(f"warning: NOT TESTED, for want of namespaces: {', '.join(harms.ON_THE_NETWORK)}")
    if failed:
        print(f"Failed: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
