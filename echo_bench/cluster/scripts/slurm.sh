#!/bin/bash
# One worker of a sweep, as one task of a Slurm job array.

cd -- "$folder" || exit

# Left to itself, JAX shows a process under Slurm only one of the node's GPUs.
if ((${SLURM_GPUS_ON_NODE:-0} > 0)); then
  export JAX_LOCAL_DEVICE_IDS=${JAX_LOCAL_DEVICE_IDS:-$(seq -s , 0 $((SLURM_GPUS_ON_NODE - 1)))}
fi
# Since Slurm 22.05, srun does not inherit this.
[[ ! $SLURM_CPUS_PER_TASK ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
task=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# A job that was cancelled, or that Slurm is requeuing already, is no longer RUNNING.
requeue() {
  [[ $(squeue -h -j "$task" -o %T) == RUNNING ]] || return
  echo "The sweep was told to stop. Requeuing $task."
  scontrol requeue "$task"
}

# This shell outlives a SIGTERM, and a process that ends kills no other, so a checkpoint can finish.
trap : TERM
# Slurm's warning that the time limit is near.
trap 'warned=yes' USR1
srun --export=ALL --kill-on-bad-exit=0 --wait=0 \
  "${sweep[@]}" --shard "$SLURM_ARRAY_TASK_ID/$workers" &
step=$!
while [[ ! $warned ]] && kill -0 "$step" 2>/dev/null; do wait "$step"; done

if [[ $warned ]]; then
  scancel --signal=TERM "$task"
  echo "The time limit is near. The sweep has $saving_seconds seconds to save a checkpoint."
  # A checkpoint that is still being written must not cost the worker its place.
  timeout "$saving_seconds" tail --pid="$step" -s 0.2 -f /dev/null || requeue
  while kill -0 "$step" 2>/dev/null; do wait "$step"; done
fi
wait "$step"
code=$?

# 75 is a sweep that has checkpointed, and 143 one that had not begun.
if ((code == 75 || code == 143)) || [[ $warned && $code != 0 ]]; then requeue; fi
exit "$code"
