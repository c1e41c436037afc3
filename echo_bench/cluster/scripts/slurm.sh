#!/bin/bash
# One worker of a sweep, as one task of a Slurm job array.

cd -- "$folder" || exit

# Left to itself, JAX shows a process under Slurm only one of the node's GPUs.
if ((${SLURM_GPUS_ON_NODE:-0} > 0)); then
  export JAX_LOCAL_DEVICE_IDS=${JAX_LOCAL_DEVICE_IDS:-$(seq -s , 0 $((SLURM_GPUS_ON_NODE - 1)))}
fi
# Since Slurm 22.05, srun does not inherit this.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# This shell outlives a SIGTERM, and a process that ends kills no other, so a checkpoint can finish.
trap : TERM
srun --export=ALL --kill-on-bad-exit=0 --wait=0 \
  "${sweep[@]}" --shard "$SLURM_ARRAY_TASK_ID/$workers"
code=$?

# 75 is a sweep that has checkpointed, and 143 one that had not begun. A job that was cancelled,
# or that Slurm is requeuing already, is no longer RUNNING.
task=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
if ((code == 75 || code == 143)) && [[ $(squeue -h -j "$task" -o %T) == RUNNING ]]; then
  echo "The sweep was told to stop. Requeuing $task."
  scontrol requeue "$task"
fi
exit "$code"
