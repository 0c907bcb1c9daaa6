#!/usr/bin/env bash
# Runs a job under cutap with no open port: each node writes `cutap metrics` to node_exporter's textfile folder,
# and at the end its report to the job's working folder.
#
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 slurm.sbatch python train.py
set -uo pipefail

export TEXTFILE_DIR=${TEXTFILE_DIR:-/var/lib/prometheus/node-exporter}
export PUBLISH_SECONDS=${PUBLISH_SECONDS:-15}
export CUTAP_WORKLOAD=${CUTAP_WORKLOAD:-$SLURM_JOB_NAME}
# The job's own folder, so that two jobs on one node do not publish each other's series.
export CUTAP_DIR=/dev/shm/cutap-job-$SLURM_JOB_ID

# shellcheck disable=SC2317 # srun calls it.
publish() {
  file=$TEXTFILE_DIR/cutap-$SLURM_JOB_ID.prom
  # A file that stayed would show the job as running for ever.
  trap 'rm -f "$file" "$file.new"' EXIT
  while true; do
    # cutap_records is the one metric that has no process labels to keep two jobs apart.
    cutap metrics | sed "s/^cutap_records{/&slurm_job=\"$SLURM_JOB_ID\",/" >"$file.new" && mv "$file.new" "$file"
    [ ! -e "$CUTAP_DIR/ended" ] || break
    sleep "$PUBLISH_SECONDS"
  done
  cutap report >"cutap-$SLURM_JOB_ID-$(hostname).txt"
  sleep "$PUBLISH_SECONDS" && sleep "$PUBLISH_SECONDS" # Prometheus must see how the job ended.
  rm -r "$CUTAP_DIR"
}

on_each_node() { srun --overlap --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 "$@"; }

on_each_node mkdir -m 700 "$CUTAP_DIR" || exit
on_each_node bash -c "$(declare -f publish); publish" &
srun --overlap env LD_PRELOAD="$(cutap path)${LD_PRELOAD:+:$LD_PRELOAD}" "$@"
status=$?
on_each_node touch "$CUTAP_DIR/ended"
wait
exit "$status"
