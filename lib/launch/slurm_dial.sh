#!/bin/bash
# Connects to the launcher at address $2 and port $3, and runs the bootstrap's command $1 on that
# socket. slurm_step.h describes the exchange. Only bash can dial with no program of ours on the node.
#
# The build joins this file into one line (see the Makefile), so a comment has lines of its own.

exec 3<>"/dev/tcp/$2/$3" || exit
read -r -n 64 launcher_challenge <&3 || exit
read -r task_challenge </proc/sys/kernel/random/uuid || exit
echo "relaycp-task:dialled $task_challenge $launcher_challenge" >&2
read -r -n 64 launcher_answer <&3 || exit
[ "$launcher_answer" = "$task_challenge" ] || exit
exec /bin/sh -c "$1" <&3 >&3 3<&-
