#!/usr/bin/env bash
#SBATCH --job-name=dglkg
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
# Usage, from the checkout, with the environment active:
#   sbatch --nodes 2 --gpus-per-node 4 --cpus-per-task 16 launch/slurm.sh kgat PARTS --out RUN [FLAGS]
set -euo pipefail
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# Slurm runs a copy of this script, so its neighbour is found from where the job was submitted.
JOB_ID=$SLURM_JOB_ID exec srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  "$SLURM_SUBMIT_DIR/launch/several-hosts.sh" "$SLURM_JOB_NUM_NODES" "${RANKS_PER_HOST:-${SLURM_GPUS_ON_NODE:-1}}" "$first:${PORT:-29400}" "$@"
