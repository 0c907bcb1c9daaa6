"""The Slurm and Kubernetes recipes, run on this host with the demo's workload as the job."""

import os
import re
import shlex
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path

import yaml

from harness.dashboards import FOLDER
from harness.prometheus import check_metrics
from harness.runs import BUILD, COMMAND, Metrics

PATH = f"{COMMAND.parent}:{os.environ['PATH']}"
WORKLOAD = f"{shlex.quote(str(BUILD / 'lib/cutap/demo'))} 0.01"
# Slurm's srun, for a job of one task on one node.
SRUN = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
exec "$@"
"""


def test_the_slurm_job_publishes_how_it_ended_and_cleans_up(runs, tmp_path):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    job_id = uuid.uuid4().hex
    environment = {
        "PATH": f"{tmp_path}:{PATH}",
        "SLURM_JOB_ID": job_id,
        "SLURM_JOB_NAME": "training",
        "SLURM_JOB_NUM_NODES": 1,
        "SLURM_PROCID": 5,
        "TEXTFILE_DIR": tmp_path,
        "PUBLISH_SECONDS": 1,
    }
    published = tmp_path / f"cutap-{job_id}.prom"
    task = ("sh", "-c", f"{WORKLOAD}; read line; exit 3")
    job = runs.start("bash", FOLDER / "slurm.sbatch", *task, preload=False, env=environment, cwd=tmp_path)
    deadline = time.monotonic() + 60
    while not (published.exists() and Metrics(text := published.read_text()).total("cutap_process_up") == 0):
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)
    job.communicate("\n")

    check_metrics(text)
    assert Metrics(text).total("cutap_graph_launches_total", workload="training", rank="5") > 0
    assert Metrics(text).total("cutap_records", slurm_job=job_id) == 1
    assert job.returncode == 3
    [report] = tmp_path.glob(f"cutap-{job_id}-*.txt")
    assert "training" in report.read_text()
    assert not published.exists() and not Path(f"/dev/shm/cutap-job-{job_id}").exists()


def test_the_kubernetes_sidecar_serves_the_servers_metrics(runs):
    deployment, monitor = yaml.safe_load_all((FOLDER / "kubernetes.yml").read_text())
    server, sidecar = deployment["spec"]["template"]["spec"]["containers"]
    [port] = sidecar["ports"]
    assert monitor["spec"]["podMetricsEndpoints"] == [{"port": port["name"]}]
    assert sidecar["command"][-1] == f"0.0.0.0:{port['containerPort']}"

    def environment(container):
        variables = {variable["name"]: variable["value"] for variable in container["env"]}
        assert container["volumeMounts"] == [{"name": "cutap", "mountPath": variables.pop("CUTAP_DIR")}]
        return {**variables, "PATH": PATH}

    runs.run(*server["command"][:-2], "sh", "-c", WORKLOAD, preload=False, env=environment(server))
    command = (*sidecar["command"][:-1], "127.0.0.1:0")
    serving = runs.start(*command, preload=False, env=environment(sidecar), stderr=subprocess.PIPE)
    address = re.search(r"http://\S+", serving.stderr.readline())[0]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        assert Metrics(reply.read().decode()).total("cutap_graph_launches_total", workload="model-server") > 0
