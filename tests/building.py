"""Running the scripts that build and install vmdiag."""
import subprocess

from harness import environment

# These builds prove the packaging, not the optimiser.
FAST = ["-Dbuildtype=plain", "-Dwerror=true"]


def run(*command, status=0, stderr=subprocess.PIPE, **options):
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=stderr, text=True,
                          env=environment(), **options)
    assert done.returncode == status, done.stdout + (done.stderr or "")
    return done.stdout
