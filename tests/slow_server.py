"""The real server, slowed on demand so that a test can act in mid-run: python -m tests.slow_server FILE.

While FILE exists, each round waits a while. The wait is outside what is timed.
"""

import sys
import time
from pathlib import Path

from app.cli import main
from app.engine.generation import Generation

if __name__ == "__main__":
    brake, rounds = Path(sys.argv[1]), Generation.rounds

    def slowly(run):
        for round_ in rounds(run):
            time.sleep(0.02 if brake.exists() else 0)
            yield round_

    Generation.rounds = slowly
    main(["serve", *sys.argv[2:]])
