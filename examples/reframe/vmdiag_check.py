"""vmdiag as a ReFrame test: no warning or error, and the measured bandwidth as its performance.

    reframe -c examples/reframe -r -S node_count=4 -S baseline=accepted.json
"""
import json
from pathlib import Path
from typing import Any

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core import builtins
from reframe.core.backends import getlauncher


@rfm.simple_test
class VmdiagCheck(rfm.RunOnlyRegressionTest):
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    executable = "vmdiag"
    node_count = builtins.variable(int, value=3)
    baseline = builtins.variable(str, value="")
    keep_files = ["result.json"]
    executable_opts: list[str]

    @builtins.run_before("run")
    def ask_for_nodes(self) -> None:
        self.num_tasks, self.num_tasks_per_node = self.node_count, 1
        self.exclusive_access = True
        # vmdiag runs once, inside the allocation, and starts its own agents.
        self.job.launcher = getlauncher("local")()
        self.executable_opts = ["check", "-o", "result.json", *self.executable_opts]
        if self.node_count > 1:
            self.executable_opts += ["-N", str(self.node_count)]
        if self.baseline:
            self.executable_opts += ["--baseline", str(Path(self.baseline).resolve())]

    def result(self) -> Any:
        return json.loads(Path(self.stagedir, "result.json").read_text())

    @builtins.sanity_function
    def has_no_alarm(self) -> Any:
        result = self.result()
        alarms = [f["id"] for f in result["findings"] if f["severity"] != "note"]
        return sn.all([sn.assert_eq(alarms, [], "vmdiag found {0}"),
                       sn.assert_in("budget", result, "nothing could be measured")])

    @builtins.performance_function("GB/s")
    def bandwidth(self) -> float:
        return float(self.result()["budget"]["measured_gbytes_s"])
