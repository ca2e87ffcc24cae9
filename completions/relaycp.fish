# Completion of relaycp for fish.

# The hosts of ~/.ssh/config, each after what the word holds up to its last comma or @.
function __relaycp_hosts
    set -l before (string replace -r '^(-[wx]|--[a-z]+=)' '' -- (commandline -ct) | string match -r '.*[,@]'; or echo)
    test -r ~/.ssh/config; or return
    string replace -fri '^\s*host[\s=]+([^#\r]*).*' '$1' <~/.ssh/config | string split -n ' ' |
        string match -rv '[*?!]' | string replace -r '^' "$before"
end

complete -c relaycp -f -n __fish_use_subcommand -a push -d 'copy files, a stream or a URL'
complete -c relaycp -f -n __fish_use_subcommand -a pipe -d 'feed standard input to a command'
complete -c relaycp -f -n __fish_use_subcommand -a gather -d "fetch each host's files to DIR/HOST"
complete -c relaycp -f -n __fish_use_subcommand -a allgather -d 'give all hosts what any of them has'
complete -c relaycp -f -n __fish_use_subcommand -a verify -d 'check the copies, and change nothing'
complete -c relaycp -f -n __fish_use_subcommand -a repair -d 'mend copies from the other hosts'
complete -c relaycp -f -n __fish_use_subcommand -a clean -d 'remove what stopped jobs have left'
complete -c relaycp -f -n __fish_use_subcommand -a run -d 'run a program on each host, like pdsh'
complete -c relaycp -f -n __fish_use_subcommand -a probe -d 'check the hosts, and time their links'
complete -c relaycp -f -n __fish_use_subcommand -a hosts -d 'print the hosts, one a line'
complete -c relaycp -f -n __fish_use_subcommand -a plan -d 'print who would send to whom'

complete -c relaycp -n '__fish_seen_subcommand_from pipe run; and string match -q -- -- (commandline -opc)[-1]' -xa '(__fish_complete_command)'

set -l within -c relaycp -n '__fish_seen_subcommand_from push pipe gather allgather verify repair clean run probe hosts plan'
complete $within -s w -l hosts -xa '(__relaycp_hosts)' -d 'hosts to use'
complete $within -s H -l hostfile -rF -d 'read hosts from FILE, or - for standard input'
complete $within -s x -l exclude -xa '(__relaycp_hosts)' -d 'leave these hosts out'
complete $within -s e -l rsh -rF -d 'log in with COMMAND instead of ssh or kubectl'
complete $within -l launcher -xa 'auto ssh slurm kubectl docker podman' -d 'how to start the agents'
complete $within -l selector -x -d 'the hosts are the pods with these labels'
complete $within -l namespace -x -d 'the namespace of the pods'
complete $within -l container -x -d 'the container to enter in each pod'

set -l within -c relaycp -n '__fish_seen_subcommand_from push pipe gather allgather verify repair clean run probe'
complete $within -s l -l user -xa '(__fish_complete_users)' -d 'log in as NAME'
complete $within -l sudo -d 'work as root on the hosts'
complete $within -l control -xa 'stdio forward' -d 'form of the control channel'
complete $within -l agent -rF -d 'run this build of relaycp on the hosts'
complete $within -l local -rF -d 'no cluster: host NAME runs here, in DIR/NAME'
complete $within -l transport -xa 'auto tcp tunnel verbs fabric' -d 'what carries the blocks'
complete $within -l interface -x -d 'use only this interface, network or RDMA device'
complete $within -l ports -x -d 'listen only on these ports'
complete $within -l traffic-class -x -d 'of RDMA packets: 4 times the DSCP'
complete $within -l service-level -x -d 'of RDMA packets on InfiniBand'
complete $within -l timeout -x -d 'give up on a silent host after this long'
complete $within -l fail-fast -d 'stop at the first host that fails'
complete $within -l failed-hosts -rF -d 'list the hosts that are not ok, for -H'
complete $within -l json -d 'print the result as one JSON object'
complete $within -s q -l quiet -d 'print only what went wrong'
complete $within -s v -l verbose -d 'name every path, and show logins and routes'

set -l within -c relaycp -n '__fish_seen_subcommand_from push pipe gather allgather verify repair'
complete $within -l bwlimit -x -d 'what each host may send, such as 50M or 400mbit'
complete $within -l block-size -x -d 'size of a block'
complete $within -l threads -x -d 'threads that work on blocks'
complete $within -l memory -x -d 'most memory for blocks in each process'
complete $within -s z -l compress -d 'compress each block with zstd'
complete $within -l stats -d 'say where the time went, and what was the limit'
complete $within -l progress -d 'report progress to a log too, every 10 seconds'

set -l within -c relaycp -n '__fish_seen_subcommand_from push pipe verify'
complete $within -l from -rF -d "use COMMAND's output, and fail if it fails"

set -l within -c relaycp -n '__fish_seen_subcommand_from push pipe verify plan'
complete $within -l schedule -xa 'auto chain tree binomial sequential' -d 'who supplies whom'

set -l within -c relaycp -n '__fish_seen_subcommand_from push pipe gather allgather verify repair run probe'
complete $within -l no-encrypt -d 'send the data readable, and forgeable'

set -l within -c relaycp -n '__fish_seen_subcommand_from push'
complete $within -l extract -d 'unpack the source, a tar, zip or cpio, in DEST'
complete $within -l delete -d "remove what the source's folders lack"
complete $within -l copy-dest -rF -d 'reuse what this older folder on the hosts has'
complete $within -l link-dest -rF -d 'the same, and hard-link equal files'
complete $within -l delta-from -rF -d 'send differences from this older version of the source'
complete $within -l inplace -d 'write into changed files themselves'
complete $within -s S -l sparse -d 'turn runs of zeros into holes'
complete $within -l write-sums -rF -d 'write a file for xxh128sum or sha256sum -c'
complete $within -l sums -rF -d 'change nothing unless the source matches this checksum file'

set -l within -c relaycp -n '__fish_seen_subcommand_from push gather allgather repair'
complete $within -s n -l dry-run -d 'only list what would be sent and removed'
complete $within -l atomic -d 'switch over in one step, on all hosts or none'
complete $within -l wait -x -d 'wait this long for another push to the same place'
complete $within -l no-sync -d "do not wait for the hosts' disks"

set -l within -c relaycp -n '__fish_seen_subcommand_from push gather allgather verify repair'
complete $within -l ignore -x -d 'leave out what matches, as rsync --exclude'
complete $within -l include -x -d 'make an exception to later patterns'
complete $within -l ignore-from -rF -d 'read patterns from a file'
complete $within -l from0 -d 'lists end each item with a zero byte'

set -l within -c relaycp -n '__fish_seen_subcommand_from push verify'
complete $within -l read-on-hosts -d 'the hosts see the source, and each reads a share'
complete $within -l hf-cache -d "DEST is a cache of the Hugging Face hub's client"
complete $within -l connections -x -d 'download over so many connections (16)'
complete $within -l files-from -rF -d 'take only the names in a file'

set -l within -c relaycp -n '__fish_seen_subcommand_from push gather verify'
complete $within -s L -l follow-links -d 'take what symbolic links point to'
complete $within -l quick -d 'trust a file whose size and time match'
complete $within -s a -l archive -d 'as in rsync; metadata is always kept'
complete $within -s r -l recursive -d 'take all that the folders of --files-from hold'
complete $within -s c -l checksum -d 'as in rsync; content is compared by default'
complete $within -l partial -d 'as in rsync; partial copies are always kept'
complete $within -s P -d 'the same as --partial --progress'

set -l within -c relaycp -n '__fish_seen_subcommand_from push pipe gather allgather verify repair clean run probe hosts plan'
complete $within -s h -l help -d 'print the options'

set -l within -c relaycp -n '__fish_seen_subcommand_from verify'
complete $within -l delete -d "also name what the source's folders lack"
complete $within -l sums -rF -d 'compare with a checksum file, not a source'

set -l within -c relaycp -n '__fish_seen_subcommand_from gather'
complete $within -l merge -d "put all hosts' files in one tree"

set -l within -c relaycp -n '__fish_seen_subcommand_from repair'
complete $within -l sums -rF -d 'this checksum file says what is right'

set -l within -c relaycp -n '__fish_seen_subcommand_from pipe run'
complete $within -s b -l fold -d 'print equal output once, for all its hosts'

set -l within -c relaycp -n '__fish_seen_subcommand_from run'
complete $within -l per-host -x -d 'start this many ranks on each host'
complete $within -l keep-going -d 'run on the other hosts if some cannot be reached'
complete $within -l copy -d 'first send PROGRAM, and librelaycp, to the hosts'
complete $within -l env -x -d 'give the ranks this variable'

set -l within -c relaycp -n '__fish_seen_subcommand_from probe'
complete $within -l pattern -xa 'mesh ring gather broadcast' -d 'who sends to whom'
complete $within -l method -xa 'msg rma' -d 'messages or remote writes'
complete $within -l size -x -d 'size of a message'
complete $within -l iterations -x -d 'messages on each link'
complete $within -l window -x -d 'messages under way on a link'

set -l within -c relaycp -n '__fish_seen_subcommand_from plan'
complete $within -s n -l ranks -x -d 'the number of ranks, the source included'
complete $within -s k -l blocks -x -d 'the number of blocks'
complete $within -l open-ended -d 'plan as a real job does, not knowing the end'
