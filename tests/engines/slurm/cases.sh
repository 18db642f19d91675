#!/bin/bash
# Uses Slurm's commands as people do, and writes what each case printed to FOLDER/CASE.txt:
# cases.sh FOLDER. The box has two GPUs, the partitions main and spare, and the name localhost.
#
# The cases run side by side, or those that match the pattern in ONLY.
# Job ids and times are left out, and so is the wording of errors.
# shellcheck disable=SC2016,SC2329 # Jobs expand their own variables, and cases are called by name.
set -u
export LC_ALL=C

await() {
    local limit=$((SECONDS + 240))
    until eval "$1" >/dev/null 2>&1; do
        ((SECONDS < limit)) || { echo "never: $1" && return; }
        sleep 0.2
    done
}
# Slurm's accounts lag, and can hear of a job's end before they know its partition.
in_state() { await "sacct -nPX -j $1 -o Partition,State | grep -E '^\w+\|($2)'"; }
ended() {
    await "[[ -z \$(squeue -h -j $1 2>/dev/null) ]]"
    in_state "$1" 'COMPLETED|FAILED|CANCELLED'
}
submit() { id=$(sbatch --parsable "$@") && ids+=("$id"); }
show() { "$@"; echo "[$1: $?]"; }
script() { printf '%s\n' '#!/bin/bash' "$@" >job.sh; }
outcome() { ended "$id"; sacct -nPX -j "$id" -o JobID,JobName,State,ExitCode | sed 's/ by [0-9]*//' | sort; }
field() { scontrol show job "$id" | grep -oE "\b($1)=\S*"; }

case_a_script_with_directives() {
    script '#SBATCH --job-name="two words" # not this' '' '# a comment' '#SBATCH -t 5 --mem 100' \
        '#SBATCH -c2' 'echo "$1|$2|$PWD"' '#SBATCH --time=9' 'echo oops >&2' 'exit 3'
    sbatch job.sh 'a b' --time | tee said
    id=$(grep -o '[0-9]*' said) && ids+=("$id")
    echo 'echo changed' >job.sh
    outcome
    sacct -nPX -j "$id" -o Timelimit,ReqMem,ReqCPUS,Partition,NodeList,NNodes,User,WorkDir
    cat "slurm-$id.out"
}

case_the_command_line_outweighs_variables_and_those_the_script() {
    script '#SBATCH -J script -t 1 -p main --mem=7' true
    SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=2 submit -H --job-name=line --part=spare --mem=9 job.sh
    squeue -h -j "$id" -o %m
    field 'Command|JobName|TimeLimit|Partition|JobState|Reason|Requeue|StdOut|StdErr|StdIn'
    scancel "$id"
}

case_times_and_sizes() {
    for time in 5 0:30 5:01 1:02:03 2-3 2-3:04 1-00:00:00 0 UNLIMITED; do
        submit -H -t "$time" --wrap true && squeue -h -j "$id" -o "$time %l" && scancel "$id"
    done
    for size in 512 2G 3gb 1500M 2048K; do
        submit -H --mem "$size" --wrap true && squeue -h -j "$id" -o "$size %m" && scancel "$id"
    done
}

case_variables() {
    script 'env | grep -E "^SLURM_(JOB_(NAME|NODELIST|NUM_NODES|PARTITION|CPUS_PER_NODE)|NTASKS|NPROCS|NNODES|NODELIST|CPUS_.*|MEM_.*|SUBMIT_.*|PROCID|LOCALID|NODEID|TASKS_PER_NODE|NTASKS_.*|ARRAY.*|RESTART.*)=" | sort' \
        'echo "job $SLURM_JOB_ID, job $SLURM_JOBID, gpus [${CUDA_VISIBLE_DEVICES:-}]"'
    for flags in '' '-n2 -c3 --mem-per-cpu=10' '--ntasks-per-node=2 --mem=1G -N1'; do
        # shellcheck disable=SC2086
        submit $flags job.sh && ended "$id" && cat "slurm-$id.out"
    done
}

case_export() {
    script 'echo "${KEPT-unset} ${GIVEN-unset} ${OTHER-unset}"; type -t helper'
    helper() { :; }
    export KEPT=k OTHER=o && export -f helper
    for what in ALL NONE KEPT,GIVEN=g ALL,GIVEN=g; do
        submit --export="$what" job.sh && ended "$id" && cat "slurm-$id.out"
    done
}

case_files() {
    mkdir there && echo old | tee there/both there/kept >there/input
    script 'echo out; echo err >&2; cat; pwd'
    submit -D there -J name -o '%x-%u-%N-%%-%j.out' -e 'e%9j' -i input job.sh && ended "$id"
    tail "there/name-$(id -un)-localhost-%-$id.out" && cat "there/e$(printf %09d "$id")"
    submit -D there -o both job.sh && ended "$id" && cat there/both
    submit -D there -o kept -e kept --open-mode=append job.sh && ended "$id" && cat there/kept
}

case_an_array() {
    submit -H -J sweep -a 1-7:2%2 --wrap 'echo job $SLURM_ARRAY_JOB_ID
        echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX $SLURM_ARRAY_TASK_STEP $SLURM_ARRAY_TASK_COUNT
        echo $((SLURM_JOB_ID + 0)) >>own; test $SLURM_ARRAY_TASK_ID != 5'
    show scontrol release "$id"
    await "sacct -nPX -j $id -o JobID,JobName,State | grep -cE '_.\|sweep\|(COMP|FAIL)' | grep 4"
    outcome
    cat "slurm-${id}_3.out"
    sort -u own | wc -l
    submit -H -a 0-9%4 --wrap true
    squeue -h -j "$id" -o '%i %t job %F %K'
    show scancel "${id}_3" "${id}_[5-6]"
    squeue -h -j "$id" -o '%i %t'
    squeue -h -r -j "$id" -o '%i %K' | sort
    scancel "$id"
}

case_dependencies() {
    submit -H --wrap 'echo first >>order; false' && first=$id
    submit -d "afterok:$first" --wrap 'echo never >>order' && never=$id
    submit -J one -d "afterany:$first" --wrap 'echo second >>order'
    await "squeue -h -j $id -o %r | grep Dependency"
    squeue -h -j "$id" -o '%T %r %R'
    submit -J one -d singleton --wrap 'echo third >>order'
    scontrol release "$first"
    ended "$id" && ended "$never"
    cat order
    sacct -nPX -j "$never" -o State | cut -d' ' -f1
}

case_listing_and_cancelling() {
    submit -J a-long-name-indeed -p spare --comment=hello --wrap 'touch up; exec sleep 600'
    await 'test -e up' && in_state "$id" RUNNING
    squeue -j "$id" | sed -E "s/ +$id / ID /; s/[0-9]+:[0-9]{2}/T:TT/"
    squeue -l -j "$id" | sed -n 2p
    squeue -j "$id" -o '%8P|%.8P|%.3j|%j|%T|%u|%D|%C|%N|%k|%Z|%l|%b'
    squeue -j "$id" -O 'Name:.22,StateCompact,Partition:7'
    squeue -h -n a-long-name-indeed -u "$(id -un)" -t R,PD -p spare -o %t
    squeue -h -n a-long-name-indeed -t PD -o %t
    sacct -X -j "$id" -o JobName%-20,Partition,AllocCPUS,State%4,ExitCode,End
    sacct -X -j "$id" | head -2
    sacct -X -p -j "$id" --format=jobname,state
    show scancel --name a-long-name-indeed
    outcome
    squeue -h -j "$id" -t all -o '%t %T'
    show scancel "$id"
}

case_waiting() {
    show sbatch --wait --quiet --wrap 'exit 7'
    echo $'#!/usr/bin/env python3\nimport sys; print(sys.argv[1:])' | sbatch -Q -W -o out /dev/stdin x
    cat out
    echo $'#!/bin/sh\necho piped' | sbatch -Q -W -o out && cat out
}

case_steps() {
    script 'srun sh -c "echo \$SLURM_PROCID \$SLURM_LOCALID of \$SLURM_NTASKS in \$SLURM_STEP_ID" | sort' \
        'srun -n1 sh -c "echo \$SLURM_NTASKS in \$SLURM_STEP_ID"' 'srun -l echo hi | sort' \
        'echo fed | srun cat' 'srun -o "step-%s-%t" printenv SLURM_PROCID; tail step-*' \
        'srun -o one printenv SLURM_PROCID; sort one' \
        'srun sh -c "exit \$((SLURM_PROCID + 3))" 2>/dev/null; echo status $?' \
        'srun -n1 ./missing 2>/dev/null; echo status $?' 'srun -n9 true 2>/dev/null; echo status $?'
    submit -n2 -e errors job.sh && outcome && cat "slurm-$id.out"
}

case_steps_take_turns() {
    script 'for _ in 1 2 3; do srun -Q -n1 sh -c "mkdir mine && sleep 0.3 && rmdir mine && echo alone" & done; wait'
    submit -e errors job.sh && outcome && cat "slurm-$id.out"
}

case_gpus() {
    count='echo $CUDA_VISIBLE_DEVICES | tr , "\n" | wc -l; echo "${SLURM_GPUS-unset} $SLURM_GPUS_ON_NODE"'
    for flags in --gres=gpu --gres=gpu:2 -G2 --gpus-per-node=1; do
        submit "$flags" --wrap "$count" && ended "$id" && cat "slurm-$id.out"
    done
    submit -n2 --gpus-per-task=1 --wrap 'export CUDA_VISIBLE_DEVICES=9
        srun printenv CUDA_VISIBLE_DEVICES | grep -v , | sort -u | wc -l'
    ended "$id" && cat "slurm-$id.out"
    show sbatch --gres=gpu:3 --wrap true
    show sbatch --gres=gpu:nosuch:1 --wrap true
    show sbatch --gres=fpga:1 --wrap true
}

case_signals() {
    script 'trap "echo script >>heard" USR1' \
        'srun bash -c "trap \"echo step >>heard\" USR1; touch up; while :; do sleep 0.1; done" &' \
        'while :; do wait; done'
    submit job.sh && await 'test -e up'
    show scancel --signal=USR1 "$id" && await 'grep step heard'
    show scancel -b -s SIGUSR1 "$id" && await 'grep script heard'
    scancel "$id" && ended "$id"
    cat heard
}

case_requeue() {
    script 'echo "start ${SLURM_RESTART_COUNT:-0} of job $SLURM_JOB_ID" >>starts' \
        '[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }'
    submit job.sh && await 'grep "start 1" starts' && in_state "$id" COMPLETED && outcome
    cat starts
    submit --no-requeue --wrap 'touch up; sleep 600' && await 'test -e up'
    show scontrol requeue "$id"
    scancel "$id"
}

case_hold_and_update() {
    submit --begin=now+1hour -t 10 --wrap true
    await "squeue -h -j $id -o %r | grep BeginTime"
    show scontrol update "JobId=$id" TimeLimit=20 Partition=spare
    show scontrol update job "$id" timelimit=+5
    show scontrol hold "$id"
    squeue -h -j "$id" -o '%T %l %P'
    scancel "$id" && outcome
}

case_srun_by_itself() {
    show srun -J lone sh -c 'echo $SLURM_JOB_NAME $SLURM_NTASKS; squeue -h -j $SLURM_JOB_ID -o "%j %T"; echo $SLURM_JOB_ID >id; exit 4'
    id=$(cat id) && ids+=("$id") && outcome
    echo piped | show srun cat
    SLURM_PARTITION=spare SLURM_NTASKS=2 srun printenv SLURM_JOB_PARTITION
    srun -n2 --label printenv SLURM_PROCID | sort
    show srun sh -c 'kill -TERM $$'
    show srun ./missing
    srun sh -c 'echo $SLURM_JOB_ID >cancelled; exec sleep 600' &
    await 'test -s cancelled' && scancel "$(cat cancelled)"
    wait $! || echo "status $?"
}

case_the_box() {
    sinfo -o %P
    sinfo | head -1
    sinfo -h -p spare -o '%P %R %a %l %D %N %G'
    sinfo -N -h -o '%N %P'
    scontrol show hostnames localhost
    scontrol show partition main | grep -oE '\b(PartitionName|Default|MaxTime|Nodes|State|TotalNodes)=\S*'
    scontrol show config | grep -E '^MinJobAge'
}

case_refusals() {
    echo true >bare && printf '#!/bin/sh\r\ntrue\r\n' >dos && : >empty
    for file in bare dos empty missing; do show sbatch "$file"; done
    for flags in --bogus -pnosuch -tsoon --mem=lots --array=5-1 --signal=NOSUCH -c0 --open-mode=x; do
        show sbatch "$flags" --wrap true
    done
    show sbatch --mem=1 --mem-per-cpu=1 --wrap true
    show squeue -j 99999
    show squeue -t nosuch
    show sacct -n -j 99999
    show sacct -o nosuch
    show sacct -nu root -o Account%256 '|' tail -1
    show scancel
    show scancel x
    show scancel 99999
    show scontrol show job 99999
    show scontrol requeue 99999
    show scontrol nosuch
    show srun
}

for name in $(compgen -A function case_ | grep -E "${ONLY:-.}"); do
    mkdir -p "$1/$name"
    (
        cd "$1/$name" || exit
        ids=(none)
        "$name" >printed 2>errors </dev/null
        IFS='|'
        sed -E "s#$PWD#HERE#g; s/(job |slurm-)(${ids[*]})\b/\1ID/g; s/^(${ids[*]})([|_])/ID\2/" printed >"../$name.txt"
    ) &
done
wait
