"""Runs the chosen scenarios. The status is 1 if a check of any fails."""

import time
from contextlib import ExitStack

from faults import injection, options, scenarios
from faults.network import Network, Unavailable
from faults.scenario_run import ScenarioRun
from harness.cli import run_main
from harness.errors import Failure


def passes(name: str, chosen: options.Options, network: Network | None) -> bool:
    print(f"\n== {name}", flush=True)
    began = time.monotonic()
    with ExitStack() as cleanup:
        run = ScenarioRun(name, chosen, network, cleanup)
        try:
            scenarios.ALL[name](run)
        except Failure as failure:
            run.check(str(failure), holds=False)
        if run.failed_checks:
            print(f"{run.cluster.log_tail()}\nThe whole logs are in {run.directory}")
    outcome = "FAILED" if run.failed_checks else "passed"
    print(f"{name} {outcome} in {time.monotonic() - began:.0f} s", flush=True)
    return not run.failed_checks


def main() -> int:
    chosen = options.parse(
        list(scenarios.ALL), [*injection.ON_PROCESSES, *injection.ON_THE_NETWORK]
    )
    with ExitStack() as cleanup:
        network = None
        try:
            network = None if chosen.no_namespaces else Network(cleanup)
        except Unavailable as reason:
            print(f"warning: network namespaces are unavailable: {reason}", flush=True)
        failed = [name for name in chosen.scenarios if not passes(name, chosen, network)]
    if network is None and "random" in chosen.scenarios:
        print(f"warning: NOT TESTED, for want of namespaces: {', '.join(injection.ON_THE_NETWORK)}")
    if failed:
        print(f"Failed: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    run_main(main)
