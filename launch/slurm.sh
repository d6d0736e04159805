#!/usr/bin/env bash
#SBATCH --job-name=dglkg
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
# Usage, from the checkout, with the environment active:
#   sbatch --nodes 2 --gpus-per-node 4 --cpus-per-task 16 launch/slurm.sh MODEL PARTS --out RUN [FLAGS]
# A requeued job keeps its log and resumes. PORT and RANKS_PER_HOST replace the defaults below, and the
# variables of several-hosts.sh apply too.
set -euo pipefail
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# Jobs that share a node need different ports. These are below the range that Linux hands out by itself.
port=${PORT:-$((20000 + SLURM_JOB_ID % 10000))}
ranks=${RANKS_PER_HOST:-${SLURM_GPUS_ON_NODE:-1}}

# A job that was given GPUs must not fall back to the CPU.
if ((${SLURM_GPUS_ON_NODE:-0} > 0)); then export DGLKG_REQUIRE_GPU=1; fi

# A requeued job starts this script again, and must not replace its own run.
arguments=()
for word in "$@"; do
  [[ $word == --overwrite && ${SLURM_RESTART_COUNT:-0} -gt 0 ]] || arguments+=("$word")
done

# Slurm runs a copy of this script, so its neighbour is found from where the job was submitted.
# --kill-on-bad-exit ends the other hosts when one has given up.
JOB_ID=$SLURM_JOB_ID exec srun --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  "$SLURM_SUBMIT_DIR/launch/several-hosts.sh" "$SLURM_JOB_NUM_NODES" "$ranks" "$first:$port" "${arguments[@]}"
