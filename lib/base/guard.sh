#!/bin/sh
# The guard of a session (see struct guard in process.h). $1 is the id of the session's leader, and
# standard input is a socket whose other end only the guard's parent holds.
#
# The build joins this file into one line, so a comment must have lines of its own.

# A first line is guard_release's order to close the output. Nothing is sent after that, so the
# second read returns only when the parent has ended.
read -r _ && exec >&- && read -r _

# The rest does what guard_kill does. Some processes have a group of their own, and one may fork
# while the first pass is under way.
leader=$1
kill -s KILL -- "-$leader"
for _ in 1 2; do
    for file in /proc/[0-9]*/stat; do
        read -r fields <"$file" || continue
        # The program's name, in brackets, may hold blanks. The session is the fourth field after it.
        # shellcheck disable=SC2086 # The fields are meant to be split.
        set -- ${fields##*) }
        [ "$4" = "$leader" ] && kill -s KILL "${fields%% *}"
    done
done
